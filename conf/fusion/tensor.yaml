_target_: gridfd.fusion.TensorFusion
rank: 8
max_iter: 30
# Chosen on validation waveforms by experiments/completion.py.
completion: {window: 20, alpha: [1, 1, 0], truncation: 0.0, rho_growth: 1.2, max_iter: 30}
