# @package _global_
# At one terminal with missing channels, some faults differ only in details that noise would mask.
learner:
  width: {grid: 64}
  depth: 3
  noisy_share: 0.5
