"""Internal. Pages, plots, and tracking in Weights & Biases."""
