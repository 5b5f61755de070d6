# @package _global_
# Section 6.1 and figure 7 of the fault-diagnosis paper.
defaults:
  - /problem/diagnosis/paper@_here_
  - override /dataset: grid
  - override /protocol: nway
  - override /fusion: none

dataset:
  encoding: image
protocol:
  steps_per_epoch: ${oc.select:_steps_by_batch.${protocol.tasks_per_step},10}

# An epoch has 640 tasks, at any batch size.
_steps_by_batch: {"16": 40, "32": 20, "64": 10, "128": 5, "320": 2}

hydra:
  sweeper:
    params:
      seed: 0,1,2

_study:
  title: How much do the batch size, the learning rate and the epochs matter to MAML?
  caption: >-
    An epoch is 640 tasks. MAML on grayscale images, with ${protocol.ways} kinds of fault and ${protocol.shots} labelled example of each. The paper finds
    a batch of 64 best, little effect of the rate, and a peak by epoch 4.
  cases:
    grid batch: {dataset: grid, dataset.gaps: false, protocol.tasks_per_step: "16,32,64,128,320"}
    grid rate: {dataset: grid, dataset.gaps: false, learner.lr: "0.001,0.003,0.01,0.03,0.1"}
    comms batch: {dataset: comms, protocol.tasks_per_step: "16,32,64,128,320"}
    comms rate: {dataset: comms, learner.lr: "0.001,0.003,0.01,0.03,0.1"}
    grid network: {dataset: grid, dataset.gaps: false, learner.image_network: "profiles,plain"}
    comms network: {dataset: comms, learner.image_network: "profiles,plain"}
  words:
    learner.image_network: First layer
    learner.image_network=profiles: profiles of grey levels
    learner.image_network=plain: 3 x 3 convolutions
  quantities:
    # Each job uses the first metric that its dataset has.
    accuracy: {label: Test accuracy (%), metric: [grid_type/accuracy, comm_type/accuracy], percent: true}
    validation: {label: Validation accuracy (%), metric: [grid_type/val_accuracy, comm_type/val_accuracy], percent: true}
    nearly: {label: Epochs to 95% of the last, metric: "${..validation.metric}", take: time_to_95}
    peak: {label: Best epoch, metric: "${..validation.metric}", take: peak_time}
  tables:
    - title: Batch size
      where: {case: [grid batch, comms batch]}
      rows: [dataset, protocol.tasks_per_step]
      columns: [accuracy, nearly, peak]
    - title: Learning rate
      where: {case: [grid rate, comms rate]}
      rows: [dataset, learner.lr]
      columns: [accuracy, nearly, peak]
    - title: The network
      where: {case: [grid network, comms network]}
      rows: [dataset, learner.image_network]
      columns: [validation, accuracy]
  panels:
    - {title: Batch size, where: {case: [grid batch, comms batch]}, y: accuracy, x: protocol.tasks_per_step, series: dataset, log_x: true}
    - {title: Learning rate, where: {case: [grid rate, comms rate]}, y: accuracy, x: learner.lr, series: dataset, log_x: true}
    - {title: Epochs, where: {case: [grid rate, comms rate]}, y: validation, x: epoch, series: learner.lr, split: dataset}
