"""The learner's side: losses, Pyro models, samplers and learning trajectories."""
