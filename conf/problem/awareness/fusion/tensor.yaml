_target_: gridfd.awareness.fusion.TuckerWindow
ranks: [1, null, null] # agents, channels, slots; null keeps a mode at full rank
average_if_opposed: true # if the agents' weights in a window differ in sign
completion: {alpha: [0.5, 0, 0.5], truncation: 0, rho_growth: 1.3, max_iter: 10}
