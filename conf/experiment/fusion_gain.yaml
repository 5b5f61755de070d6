# @package _global_
# Ablation of tensor fusion.
defaults:
  - /problem/diagnosis/paper@_here_
  - override /protocol: nway

learner:
  width: {comms: 32}
  fused_weight: 0.003
trainer:
  check_val_every_n_epoch: ${.max_epochs} # no curves are drawn

hydra:
  sweeper:
    params:
      dataset.encoding: image,physical
      seed: 0,1,2

_study:
  title: Where does the gain of tensor fusion come from?
  caption: >-
    Tensor fusion fills the gaps in the waveforms, shows the learner both networks, and adds a CP code of their interaction. "Side by side"
    shows both networks and fills nothing. MAML, with ${protocol.ways} kinds of fault and ${protocol.shots} labelled example of each.
  cases:
    loss:
      dataset: grid
      dataset.telemetry.lossy_share: 1.0
      dataset.telemetry.sample_loss: "0,0.2,0.4,0.6"
      dataset.telemetry.burst_share: 0.0
      dataset.telemetry.no_voltage_share: 0.0
      dataset.telemetry.no_current_share: 0.0
      dataset.telemetry.lost_channel_share: 0.0
      fusion: "none,linear,tensor"
    coupled: {fusion: "none,concat,linear,tensor"}
    independent: {dataset.coupling: 0.0, fusion: "none,tensor"}
    no code: {fusion: tensor, fusion.rank: 0}
  words:
    case: Networks
    case=coupled: coupled networks
    case=independent: independent networks
    case=no code: coupled networks, without the CP code
  quantities:
    grid: {label: Grid faults (%), metric: grid_type/accuracy, percent: true}
    comms: {label: Communication faults (%), metric: comm_type/accuracy, percent: true}
    grid_gain: {label: Gain over no fusion (points), metric: grid_type/accuracy, percent: true, minus: {fusion: none}}
    comms_gain: {label: Gain over no fusion (points), metric: comm_type/accuracy, percent: true, minus: {fusion: none}}
    grid_change: {label: Change (points), metric: grid_type/accuracy, percent: true, minus: {case: coupled}}
    comms_change: {label: Change (points), metric: comm_type/accuracy, percent: true, minus: {case: coupled}}
  tables:
    - title: "Grid faults as samples are lost: test accuracy (%)"
      where: {case: loss}
      rows: [dataset.encoding, fusion]
      across: dataset.telemetry.sample_loss
      columns: grid
    - title: "Grid faults as samples are lost: gain over no fusion (points)"
      where: {case: loss}
      rows: [dataset.encoding, fusion]
      across: dataset.telemetry.sample_loss
      columns: grid_gain
    - title: With and without a link between the networks' faults
      where: {case: [coupled, independent]}
      rows: [dataset.encoding, case, fusion]
      columns: [grid, grid_gain, comms, comms_gain]
    - title: Tensor fusion without the CP code
      where: {case: no code}
      rows: dataset.encoding
      columns: [grid, grid_change, comms, comms_change]
  panels:
    - {title: Grid faults as samples are lost, where: {case: loss}, split: dataset.encoding, y: grid, x: dataset.telemetry.sample_loss, series: fusion}
    - {title: "Images: gain on grid faults", where: {case: [coupled, independent], dataset.encoding: image}, y: grid_gain, x: fusion, series: case}
    - {title: "Images: gain on communication faults", where: {case: [coupled, independent], dataset.encoding: image}, y: comms_gain, x: fusion, series: case}
