# The last generator of a DP-GAN.
# The values are the defaults. docs/training.md lists every option.
method: dpgan

budget:  # fractions, relative to each other
  count: 0.01      # the noisy number of rows
  columns: 0.19    # private bins and one-way marginals
  gan: 0.8         # the discriminator's DP-SGD steps

gan:
  # Left out, these four follow the budget, the noisy count and the number of columns.
  # steps: 1000
  # batch_size: 512  # real rows expected, and fakes drawn, at each step
  # generator_width: 64
  # discriminator_width: 32
  checkpoints: 25  # evenly spaced over the last three quarters of training
  latent_size: 32
  loss: logistic  # or hinge, or wasserstein
  clip: 1.0  # on the norm of each row's gradient
  # generator_lr: 0.003
  discriminator_lr: 0.02
