_target_: gridfd.fusion.CpFusion
rank: 32
max_iter: 30
