"""The vocabulary: signals, tasks, models and errors. Nothing here runs a simulation."""
