"""From an environment to a stored policy. Only `network`, `ppo` and `train` need PyTorch."""
