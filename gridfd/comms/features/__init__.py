"""Model inputs computed from alarm logs: per-site feature vectors and fault state images."""
