_target_: gridfd.diagnosis.episodes.NWayProtocol
ways: 5
shots: 1 # per class, as is queries
queries: 1
tasks_per_step: 32
steps_per_epoch: 100
scored_tasks: 600
