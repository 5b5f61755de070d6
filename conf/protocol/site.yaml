_target_: gridfd.diagnosis.episodes.SiteProtocol
shots: 5 # support examples in total, of any class
queries: 5
tasks_per_step: 32
steps_per_epoch: 100
folds: 4
repeats: 3
