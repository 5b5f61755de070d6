# Most arguments of Lightning's Trainer can be added, as in +trainer.accumulate_grad_batches=2
_target_: pytorch_lightning.Trainer
_partial_: true
accelerator: auto
devices: 1 # on each node; several devices split each step's tasks
max_epochs: 20
