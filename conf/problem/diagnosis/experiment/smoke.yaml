# @package _global_
dataset:
  installations: {train: 4, val: 2, test: 2}
  incidents_each: 48
protocol:
  tasks_per_step: 4
  steps_per_epoch: 5
