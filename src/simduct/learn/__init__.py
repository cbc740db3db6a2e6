"""From an environment to a stored policy. Only what trains one needs PyTorch."""
