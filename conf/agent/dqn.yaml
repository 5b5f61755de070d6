# @package _global_
defaults:
  - override /dataset: sensing
  - override /learner: null

agent:
  _target_: gridfd.awareness.agents.dqn.Dqn
  slots: ${_schedule.slots}
  slots_per_update: ${_schedule.slots_per_update}
  batch_size: 128
  replay_slots: ${_schedule.replay_slots}
  gamma: 0.9
  tau: 0.01
  lr: 0.01
  hidden: [16, 16]
  exploring_share: 0.2
  epsilon: [0.9, 0.0]
