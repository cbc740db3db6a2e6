"""The client of `simduct serve`, and the encoding that both sides use. Start at `service`."""
