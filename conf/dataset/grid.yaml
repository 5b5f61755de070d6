_target_: gridfd.diagnosis.datasets.GridDataset
encoding: physical # or image
preset: wide # or paper, which has a fixed size
seed: ${seed}
installations: {train: 400, val: 40, test: 60}
incidents_each: 24
gaps: true
telemetry:
  lossy_share: 0.3
  sample_loss: 0.3
  burst_share: 0.1
  # Many real records have no voltages, and some have no currents or a dead channel.
  no_voltage_share: 0.2
  no_current_share: 0.05
  lost_channel_share: 0.15
