_target_: gridfd.diagnosis.datasets.CommsDataset
encoding: physical # or image
preset: wide # or paper, which has a fixed size
seed: ${seed}
installations: {train: 300, val: 40, test: 60}
incidents_each: 24
train_sites: 20
max_sites: 100
alarms: {loss: 0.1, chatter: 0.38, clock_skew_s: 5.0, background: 1.0, masking: true}
