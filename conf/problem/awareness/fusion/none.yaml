_target_: gridfd.awareness.fusion.OwnReadings
