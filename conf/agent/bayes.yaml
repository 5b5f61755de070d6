# @package _global_
defaults:
  - override /dataset: sensing
  - override /learner: null

agent:
  _target_: gridfd.awareness.agents.Bayes
  slots: ${_schedule.slots}
