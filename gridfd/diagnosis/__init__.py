"""Few-shot fault diagnosis: datasets, encodings, episodes, networks, learners and inference pipelines."""
