defaults: [comms, _self_]

_target_: gridfd.diagnosis.datasets.alarm_logs.AlarmLogDataset
path: ??? # a labels file, or a directory with labels.csv; its logs replace the test installations
topology: ???
aliases: null # a table of alias,alarm
train_on: simulation # or logs
held_out: 0.2 # fraction of logs for validation, and for test, when training on them
