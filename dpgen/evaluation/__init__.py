"""Internal. Scores that see real rows without noise. Nothing here is private."""
