"""Situation awareness: the sensing game (`envs`) and the reinforcement learning agents (`agents`).

Users subclass the classes in `game`, `fusion`, `layers` and `agents`, so those import paths and the names
of those classes' methods are public API.
"""
