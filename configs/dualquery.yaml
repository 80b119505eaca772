# DualQuery: weights on the queries, and a solver for the rows.
# The values are the defaults. docs/training.md lists every option.
method: dualquery

budget:  # fractions, relative to each other
  count: 0.01      # the noisy number of rows
  columns: 0.19    # private bins and one-way marginals
  queries: 0.8     # drawing queries

# workload: {kind: marginals, ways: 3, count: 64}
# queries: {rounds: 300, draws: 20, solver_seconds: 1}
