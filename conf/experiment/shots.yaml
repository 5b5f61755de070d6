# @package _global_
# Accuracy by support set size, on simulation.

trainer:
  check_val_every_n_epoch: ${.max_epochs} # no curves are drawn

hydra:
  sweeper:
    params:
      dataset: coupled,grid
      learner: maml,cnn,protonet,boosting,rule
      protocol.shots: 0,1,5,10
      seed: 0,1,2

_study:
  title: What are a few labelled examples from a new installation worth, and to which learner?
  caption: Learners train on simulated installations. Each test installation is new to them, and gives them so many examples in all.
  words:
    dataset=coupled: both ends, with alarms
    dataset=grid: one end, channels missing
  quantities:
    grid: {label: Test accuracy (%), metric: grid_type/accuracy, percent: true}
    grid_gain: {label: Gain over the fine-tuned CNN (points), metric: grid_type/accuracy, percent: true, minus: {learner: cnn}}
    comms: {label: Test accuracy (%), metric: comm_type/accuracy, percent: true}
    site: {label: Test accuracy (%), metric: comm_site/accuracy, percent: true}
  tables:
    - {title: "Kind of grid fault: test accuracy (%)", rows: [dataset, learner], across: protocol.shots, columns: grid}
    - title: "Kind of grid fault: gain over the fine-tuned CNN (points)"
      rows: [dataset, learner]
      across: protocol.shots
      columns: grid_gain
    - {title: "Kind of communication fault: test accuracy (%)", where: {dataset: coupled}, rows: learner, across: protocol.shots, columns: comms}
    - {title: "Site of the communication fault: test accuracy (%)", where: {dataset: coupled}, rows: learner, across: protocol.shots, columns: site}
  panels:
    # The rule's low accuracy would compress the y axis.
    - {title: Kind of grid fault, where: {learner: [maml, cnn, protonet, boosting]}, split: dataset, y: grid, x: protocol.shots, series: learner}
    - {title: Kind of communication fault, where: {dataset: coupled}, y: comms, x: protocol.shots, series: learner}
    - {title: Site of the communication fault, where: {dataset: coupled}, y: site, x: protocol.shots, series: learner}
