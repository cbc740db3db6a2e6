"""Who decides, who is on trial, and whether a candidate is promoted."""
