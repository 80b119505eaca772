"""Plots, HTML pages, the progress bar and Weights & Biases."""
