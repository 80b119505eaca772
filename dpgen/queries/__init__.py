"""Internal. Workloads of marginals, and reweighting a set of rows to fit their answers."""
