defaults: [grid, comms, _self_]

_target_: gridfd.diagnosis.datasets.CoupledDataset
coupling: 1.0 # 0 makes the two networks independent
# Here bursts and lost terminals come from the communication network's faults.
telemetry: {burst_share: 0.0, no_voltage_share: 0.0, no_current_share: 0.0, lost_channel_share: 0.0}
