"""Our own algorithm."""
