"""From an event's signals to an observation, and from an action to commands and rewards."""
