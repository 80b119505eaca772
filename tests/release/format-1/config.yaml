method: boosted-gan
epsilon: 8.0
delta: 1.0e-05
rows: 20
seed: 0
device: cpu
wandb: 'off'
budget: {count: 0.01, columns: 0.19, gan: 0.15, boosting: 0.01, marginals: 0.63, rejection: 0.01}
gan: {steps: 100, batch_size: 512, checkpoints: 2, generator_width: 4, discriminator_width: 4}
boosting: {pool_rows: 1000, rounds: 5, learning_rate: 0.01}
marginals: {rounds: 6}
