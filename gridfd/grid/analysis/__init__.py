"""Signal analysis of a record: channel selection, frequency, segmentation and measurements."""
