"""Decide on a stream of events, and be rewarded by what happens later."""
