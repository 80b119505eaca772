"""Studies: grids of independent cells, the workers that run them, and their folder."""
