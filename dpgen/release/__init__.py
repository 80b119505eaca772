"""Internal. The table of methods, a run from table to folder, loading and sampling."""
