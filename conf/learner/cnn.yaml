_target_: gridfd.diagnosis.learners.Cnn
width: {grid: 32, comms: 16}
depth: 2 # layers of the phasor network
image_network: profiles # or plain
lr: 0.01
weight_decay: 0.1
phasor_noise: 0.15
noisy_share: 1.0 # fraction of training examples that get noise
inner_steps: 1
inner_lr: 0.002
