"""Environments as a service."""
