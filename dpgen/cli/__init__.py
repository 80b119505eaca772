"""Internal. Arguments, progress and messages."""
