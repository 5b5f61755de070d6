_target_: gridfd.fusion.PaperFusion
rank: 10 # a third of the paper's 30 sites
max_iter: 30
