"""Workers and other work on the nodes of a Ray cluster."""
