_target_: gridfd.awareness.fusion.CpWindow
rank: 8 # the rank of a noise-free window
max_iter: 10
