"""Internal. The pool, Post-GAN Boosting, marginal rounds and rejection sampling."""
