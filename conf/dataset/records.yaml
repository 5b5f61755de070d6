defaults: [grid, _self_]

_target_: gridfd.diagnosis.datasets.records.RecordsDataset
path: ??? # a labels file, or a directory with labels.csv; its records replace the test installations
train_on: simulation # or records, which are then split by event and may have any labels
held_out: 0.2 # fraction of events for validation, and for test, when training on records
