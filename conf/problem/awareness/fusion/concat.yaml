_target_: gridfd.awareness.fusion.AllReadings
