"""Internal. Plots, and tracking in Weights & Biases."""
