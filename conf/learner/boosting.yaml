_target_: gridfd.diagnosis.learners.boosting.BoostingLearner
image_network: profiles # or plain, for raw pixels
rounds: 100
tree_depth: 5
shrinkage: 0.15
leaf_rows: 10
leaf_penalty: 1.0
feature_share: 0.3
phasor_noise: 0.0
inner_steps: 1
inner_lr: 0.05
