"""What a user declares: a task, with its streams, features, sandbox and outcomes."""
