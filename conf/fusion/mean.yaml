_target_: gridfd.awareness.fusion.MeanReading
