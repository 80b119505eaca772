"""Grids of repeated experiments, and the workers that run them."""
