"""Learning from a dataset alone, with TorchRL's losses."""
