_target_: gridfd.training.loggers.wandb_logger.WandbJobLogger
project: gridfd
entity: null # a team or user; by default the one that is logged in
group: null # by default the sweep's name
mode: auto # online if logged in; or offline
