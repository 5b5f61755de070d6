_target_: gridfd.diagnosis.learners.Maml
width: {grid: 32, comms: 16}
depth: 2 # layers of the phasor network
image_network: profiles # or plain
lr: 0.01
weight_decay: 0.1
phasor_noise: 0.15
noisy_share: 1.0 # fraction of training examples that get noise
inner_steps: 1
inner_lr: 0.005
final_loop: null # or {steps: N, lr: X}, a separate inner loop for evaluation
first_order: false
zero_shot_weight: 1.0
relabelled_share: 0.0 # fraction of grid tasks with permuted labels
engine: batched # or learn2learn
