"""Studies: grids of repeated experiments, which see real rows and are not private.

`config` names the kinds, and `comparison` and `learning` define their cells. `workers` runs the
cells, and `folder` keeps the finished ones.
"""
