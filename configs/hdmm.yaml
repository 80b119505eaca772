# HDMM: unbiased answers with standard errors, and rows fitted to them.
# The values are the defaults. docs/training.md lists every option.
method: hdmm

budget:  # fractions, relative to each other
  count: 0.01      # the noisy number of rows
  columns: 0.19    # private bins and one-way marginals
  queries: 0.8     # measuring the strategy's marginals

# workload: {kind: marginals, ways: 3, count: 64}
