"""Fitting weighted rows to noisy measurements, and sampling them. It is all post-processing."""
