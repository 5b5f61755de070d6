"""The communication network: alarm logs, topologies, features, root-cause ranking and simulation."""
