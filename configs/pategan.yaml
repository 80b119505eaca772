# PATE-GAN: the discriminator learns from the noisy votes of teachers.
# The values are the defaults. docs/training.md lists every option.
method: pategan

budget:  # fractions, relative to each other
  count: 0.01      # the noisy number of rows
  columns: 0.19    # private bins and one-way marginals
  gan: 0.8         # the teachers' votes

# gan: {steps: 400, teachers: 500}  # by default the teachers follow the noisy count
