"""Simulation of SDH networks, their faults and the resulting alarm logs."""
