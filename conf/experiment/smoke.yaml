# @package _global_
# A smoke test of a few seconds per job. Its sizes are under conf/problem/.
trainer:
  max_epochs: 2
