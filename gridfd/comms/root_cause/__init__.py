"""Root-cause ranking for one network, fitted to a few labelled alarm logs."""
