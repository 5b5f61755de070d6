# @package _global_
defaults:
  - override /dataset: sensing
  - override /learner: null

# Under access, stale transitions and a large entropy weight keep the actors from converging on distinct channels.
_maac_by_task:
  report: {replay_slots: 2000, entropy: 0.05}
  access: {replay_slots: 4000, entropy: 0.02}
_maac: ${oc.select:_maac_by_task.${dataset.task},${_maac_by_task.report}}

agent:
  _target_: gridfd.awareness.agents.maac.Maac
  slots: ${_schedule.slots}
  slots_per_update: ${_schedule.slots_per_update}
  batch_size: 128
  replay_slots: ${_maac.replay_slots}
  gamma: 0.9
  tau: 0.01
  lr: 0.01
  hidden: [16, 16]
  exploring_share: 0.5
  critic: own # or attention
  actor_lr: 0.003
  entropy: ["${_maac.entropy}", 0.005]
