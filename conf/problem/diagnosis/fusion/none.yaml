_target_: gridfd.fusion.NoFusion
