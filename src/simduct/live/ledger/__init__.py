"""The SQLite file of all that a loop has decided and heard."""
