# @package _global_
# A row has far more features than a site, and a table has few rows.
learner:
  width: {comms: 128}
  weight_decay: 1.0
protocol:
  steps_per_epoch: 25
