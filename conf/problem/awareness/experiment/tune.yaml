# @package _global_
hydra:
  sweeper:
    params:
      agent.lr: tag(log, interval(0.001, 0.05))
      agent.tau: tag(log, interval(0.002, 0.1))
      agent.gamma: interval(0.0, 0.95)
