"""`simduct check`: what is wrong with an environment, found before training."""
