# The last generator of a DP-GAN, with rejection sampling by the last discriminator.
# The values are the defaults. docs/training.md lists every option.
method: dpgan-drs

budget:  # fractions, relative to each other
  count: 0.01      # the noisy number of rows
  columns: 0.19    # private bins and one-way marginals
  gan: 0.78        # the discriminator's DP-SGD steps
  rejection: 0.02  # calibrating it

gan:
  # Left out, these four follow the budget, the noisy count and the number of columns.
  # steps: 1000
  # batch_size: 512  # real rows expected, and fakes drawn, at each step
  # generator_width: 64
  # discriminator_width: 32
  rejection: calibrated  # or published
  checkpoints: 25  # evenly spaced over the last three quarters of training
  latent_size: 32
  loss: logistic
  clip: 1.0  # on the norm of each row's gradient
  # generator_lr: 0.003
  discriminator_lr: 0.02
