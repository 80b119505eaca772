"""Internal. Membership attacks on simulated tables, which bound the true ε from below."""
