"""Reads events from files, Kafka or a generating function, and puts them into one order."""
