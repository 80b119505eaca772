# Private Post-GAN Boosting of a DP-GAN's checkpoints.
# The values are the defaults. docs/training.md lists every option.
method: pgb

budget:  # fractions, relative to each other
  count: 0.01      # the noisy number of rows
  columns: 0.19    # private bins and one-way marginals
  gan: 0.7         # the discriminator's DP-SGD steps
  boosting: 0.1    # choosing among the saved discriminators

gan:
  # steps: 1000  # by default it follows the budget and the noisy count
  batch_size: 512  # real rows expected, and fakes drawn, at each step
  checkpoints: 25  # evenly spaced over the last three quarters of training
  generator_width: 64
  discriminator_width: 32
  latent_size: 32
  loss: logistic  # or hinge, or wasserstein
  clip: 1.0  # on the norm of each row's gradient
  generator_lr: 0.003
  discriminator_lr: 0.02

boosting:
  rounds: 100
  learning_rate: 0.04
  # pool_rows: 100000  # by default it follows the noisy count
