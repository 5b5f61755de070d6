_target_: gridfd.diagnosis.learners.prototypes.Protonet
width: {grid: 32, comms: 16}
depth: 2 # layers of the phasor network
image_network: profiles # or plain
lr: 0.01
weight_decay: 0.1
phasor_noise: 0.15
noisy_share: 1.0 # fraction of training examples that get noise
embedding: 32 # embedding width under protocol=nway
sharpness: 5.0
prior_examples: 10.0
zero_shot_weight: 1.0
