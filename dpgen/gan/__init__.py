"""Internal. The networks, their Lightning module and the checkpoint sequence."""
