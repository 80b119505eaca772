"""Internal. The schema, reading and writing tables, bins and codes."""
