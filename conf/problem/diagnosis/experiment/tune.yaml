# @package _global_
hydra:
  sweeper:
    params:
      learner.lr: tag(log, interval(0.001, 0.05))
      learner.inner_lr: tag(log, interval(0.001, 0.3))
      learner.weight_decay: tag(log, interval(0.01, 1.0))
