# PrivBayes: a private Bayesian network.
# The values are the defaults. docs/training.md lists every option.
method: privbayes

budget:  # fractions, relative to each other
  count: 0.01      # the noisy number of rows
  columns: 0.19    # private bins and one-way marginals
  queries: 0.8     # choosing the network (30%), and measuring its tables
