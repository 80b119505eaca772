# Each column on its own: the baseline that any other method must beat.
# The values are the defaults. docs/training.md lists every option.
method: independent

budget:  # fractions, relative to each other
  count: 0.01      # the noisy number of rows
  columns: 0.99    # private bins and one-way marginals
