# The default: a DP-GAN, marginal rounds, and rejection against the fitted model.
# The values are the defaults. docs/training.md lists the options, and docs/default-method.md
# explains the stages.
method: boosted-gan

budget:  # fractions, relative to each other
  count: 0.005     # the noisy number of rows
  columns: 0.2     # private bins and one-way marginals
  gan: 0.1         # the products, and the discriminator's DP-SGD steps
  boosting: 0      # choosing among the saved discriminators; 0.005 switches it on
  marginals: 0.685 # choosing and measuring marginals; patterns and means borrow from it
  shapes: 0.08     # counting rows in the model's outskirts; only with enough signal
  rejection: 0.005 # where the real rows lie in a discriminator's ranking
  moments: 0.12    # second moments, for intervals; at most this, and less with much signal

# With these fractions, or 0 for some, the split follows the noisy count and the schema.
# adapt_budget: false

gan:
  # Left out, these four follow the budget, the noisy count and the number of columns.
  # steps: 1000
  # batch_size: 512  # real rows expected, and fakes drawn, at each step
  # generator_width: 64
  # discriminator_width: 32
  # quadratic: 0.95  # the part of the stage's budget for the products
  rejection: calibrated  # or published
  checkpoints: 25  # evenly spaced over the last three quarters of training
  latent_size: 32
  loss: logistic  # or hinge, or wasserstein
  clip: 1.0  # on the norm of each row's gradient
  # generator_lr: 0.0003  # 0.003 with no products
  discriminator_lr: 0.02

boosting:
  rounds: 100
  learning_rate: 0.04
  # pool_rows: 100000  # by default it follows the noisy count

# marginals:
#   rounds: 30  # by default it follows the budget, the noisy count and the columns
#   most_bins: 32  # for each number; 64 by default
# structure:
#   most_fraction: 0  # learn no patterns

# Models that the release must get right; docs/intervals.md explains them:
# analyses:
#   - {formula: "died ~ age * sex", family: binomial}

# Marginals to favour, in place of the target's:
# workload: {sets: [[age, sex], [age, ward, died]]}
