method: boosted-gan
epsilon: 8.0
delta: 1.0e-05
rows: 20
seed: 0
device: cpu
wandb: 'off'
budget: {count: 0.005, domains: 0.05, columns: 0.2, gan: 0.1, boosting: 0.005, marginals: 0.685,
  rejection: 0.005}
adapt_budget: true
gan: {training: dp-sgd, clipping: one-pass, conditional: false, steps: 100, batch_size: 512,
  checkpoints: 2, generator_width: 4, discriminator_width: 4}
boosting: {pool_rows: 1000, rounds: 5, learning_rate: 0.04}
marginals: {rounds: 6}
queries: {solver_seconds: 1.0}
