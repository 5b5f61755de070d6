# @package _global_
seeds: 1 # trains seed, seed + 1, ... in one batch

# Settings common to all environments.
dataset:
  agents: 4
  channels: 32
  accuracy: 0.8
  loss: 0.0
  window: 8
  task: report # or access
  rewards: {right: 10, wrong: -5, nothing: 5}
  channel_groups: ${.agents} # under access, the number of distinct channel labels
  val_slots: 2000
  test_slots: ${_schedule.test_slots}

# A slot gives an agent one reward for each channel under report, but only one under access.
_by_task:
  report: {slots: 10000, slots_per_update: 1, replay_slots: 2000, test_slots: 20000}
  access: {slots: 200000, slots_per_update: 20, replay_slots: 10000, test_slots: 100000}
_schedule: ${oc.select:_by_task.${dataset.task},${_by_task.report}}
