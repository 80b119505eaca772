# dpgen study --config configs/studies/gaussian.yaml --out DIR
study: gaussian
epsilons: [2, 6, 24]  # the Laplace noise has scale 6 / epsilon, beside a real sd of 1
real_rows: [4]        # the learner's own
repeats: 100
max_rows: 1000
test_rows: 1000
seed: 0
prior: {mean: 0, sd: 3, shape: 2, scale: 2}
models:
  - {loss: naive}
  - {loss: weighted, weight: 0.5}
  - {loss: beta, beta: 0.5, weight: 1.25}
  - {loss: noise-aware}
