# @package _global_
defaults:
  - override /problem: awareness
  - override /protocol: null

dataset:
  _target_: gridfd.awareness.envs.trace.Trace
  path: ??? # an alarm log, or its directory
  slot_s: 60
  hold_s: 300 # minimum alarm duration
  val_share: 0.15
  test_share: 0.25
  filter_memory: 16
  # Overrides for the detected format.
  encoding: null
  device_column: null
  start_column: null
  end_column: null
  date_order: null # dmy or mdy
