"""The learner's side: Bayesian fits to synthetic rows, and advice on how many to use.

`logistic` and `pyro_model` turn rows into a batch of posteriors, whose interface is in `posterior`.
`engines` samples a batch. `fit` and `trajectory` are what the commands call. `gaussian` stands
apart: it is the one-dimensional model of the studies, solved by quadrature.
"""
