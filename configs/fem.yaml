# FEM: a solver makes perturbed rows for the queries chosen so far.
# The values are the defaults. docs/training.md lists every option.
method: fem

budget:  # fractions, relative to each other
  count: 0.01      # the noisy number of rows
  columns: 0.19    # private bins and one-way marginals
  queries: 0.8     # choosing queries

# workload: {kind: marginals, ways: 3, count: 64}
# queries: {rounds: 200, draws: 5, solver_seconds: 1}
