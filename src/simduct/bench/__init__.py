"""The project's targets, measured: speeds as ratios to a peer in the same run."""
