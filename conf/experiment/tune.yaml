# @package _global_
# Optuna maximises the validation score. The search spaces are under conf/problem/.
defaults:
  - override /hydra/sweeper: optuna

hydra:
  mode: MULTIRUN
  sweeper:
    direction: maximize
    n_trials: 20
    # With a seed, a rerun proposes the same trials, and skips the finished ones.
    sampler: {seed: 0, n_startup_trials: 8}
