"""Internal. Losses, Pyro models, samplers and trajectories for learning from synthetic rows."""
