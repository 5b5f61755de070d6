# One learner on several devices, which split each step's tasks.
defaults: [default, _self_]

devices: 2
num_nodes: 1
