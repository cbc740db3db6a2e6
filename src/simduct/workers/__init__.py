"""Gymnasium environments in worker processes that are watched, replaced and cleaned up after."""
