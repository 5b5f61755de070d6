# Its class and settings depend on the problem.
defaults:
  - /problem@_here_: ${problem}/fusion/concat
