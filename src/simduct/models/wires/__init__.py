"""Plants that are another program or a board."""
