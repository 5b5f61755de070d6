# @package _global_
agent:
  slots: 100
dataset:
  val_slots: 100
  test_slots: 200
