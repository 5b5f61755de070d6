"""Estimation of the distance to a fault."""
