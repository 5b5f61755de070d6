# @package _global_
# The model behind `gridfd locate`. Copy the job's model.ckpt to gridfd/diagnosis/comms.model.
defaults:
  - override /dataset: comms

dataset:
  installations: {train: 800}
  train_sites: 30
  alarms: {loss: 0.15}
learner:
  width: {comms: 32}
trainer:
  check_val_every_n_epoch: 10
