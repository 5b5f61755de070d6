# metrics.csv and the other files in the job's directory, which all loggers write.
_target_: gridfd.training.loggers.base.JobLogger
