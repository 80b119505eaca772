"""Networks, Lightning modules, checkpoints, Post-GAN Boosting and rejection sampling."""
