# @package _global_
# Narrower than for `cnn`, as every task has its own copy of the weights.
learner:
  width: {comms: 32}
  weight_decay: 1.0
protocol:
  steps_per_epoch: 25
