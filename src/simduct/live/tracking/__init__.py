"""Computes each key's features, for a whole batch of events at once."""
