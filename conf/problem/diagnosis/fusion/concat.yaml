_target_: gridfd.fusion.Concat
