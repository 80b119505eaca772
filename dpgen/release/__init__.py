"""A run, from the private table to its folder; the stored formats; loading and resuming."""
