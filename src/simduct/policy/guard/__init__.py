"""The filter that keeps actions to what a dataset supports."""
