"""Simulation of faults on a transmission line."""
