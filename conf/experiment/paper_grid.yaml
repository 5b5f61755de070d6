# @package _global_
# Figures 8 and 9 of the fault-diagnosis paper, for the power grid.
defaults:
  - /problem/diagnosis/paper@_here_
  - override /dataset: grid
  - override /protocol: nway
  - override /fusion: none

dataset:
  gaps: false # the paper's records have no gaps
protocol:
  steps_per_epoch: 25

hydra:
  sweeper:
    params:
      learner: maml,cnn,protonet,boosting,rule
      dataset.encoding: image,physical
      seed: 0,1,2

_study:
  title: Which learner names a fault of the power grid from one example?
  caption: >-
    Each task has ${protocol.ways} kinds of fault and ${protocol.shots} labelled example of each. Learners train at 49 and 50 Hz and
    400 and 450 kV, and are tested where the frequency is 51 Hz or the voltage 500 kV. The CNN, the trees and the rule know the kinds already, and are told
    which of them a task has.
  quantities:
    accuracy:
      label: Test accuracy (%)
      metric: grid_type/accuracy
      percent: true
      paper:
        - {where: {learner: maml, dataset.encoding: image}, value: 73}
        - {where: {learner: cnn, dataset.encoding: image}, value: 68}
    gain: {label: Gain over the CNN (points), metric: grid_type/accuracy, percent: true, minus: {learner: cnn}}
    as_trained: {label: As trained (%), metric: grid_type/zero_shot_accuracy, percent: true}
    fine_tuned: {label: Fine-tuned (%), metric: grid_type/accuracy, percent: true}
    validation: {label: Validation accuracy (%), metric: grid_type/val_accuracy, percent: true}
  tables:
    - {title: Accuracy, rows: [dataset.encoding, learner], columns: [accuracy, gain]}
    - title: The CNN before and after it sees the examples
      where: {learner: cnn}
      rows: dataset.encoding
      columns: [as_trained, fine_tuned]
  panels_per_row: 3
  panels:
    - {title: After training, y: accuracy, x: learner, series: dataset.encoding}
    - {title: During training, y: validation, x: epoch, series: learner, split: dataset.encoding}
