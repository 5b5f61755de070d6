# @package _global_
# Accuracy by support set size, on real records: add dataset.path=DIRECTORY to the command.
defaults:
  - override /dataset: records

hydra:
  sweeper:
    params:
      learner: maml,cnn,protonet,boosting,rule
      protocol.shots: 0,1,5,10
      seed: 0,1,2

_study:
  title: What are a few labelled real records worth, and to which learner?
  caption: Learners train on simulation alone. They are given so many of the records as examples, and are tested on the others.
  quantities:
    grid: {label: Test accuracy (%), metric: grid_type/accuracy, percent: true}
    grid_gain: {label: Gain over the fine-tuned CNN (points), metric: grid_type/accuracy, percent: true, minus: {learner: cnn}}
  tables:
    - {title: "Kind of grid fault: test accuracy (%)", rows: learner, across: protocol.shots, columns: grid}
    - {title: "Kind of grid fault: gain over the fine-tuned CNN (points)", rows: learner, across: protocol.shots, columns: grid_gain}
  panels:
    - {title: Kind of grid fault, y: grid, x: protocol.shots, series: learner}
    - {title: Against the fine-tuned CNN, y: grid_gain, x: protocol.shots, series: learner}
