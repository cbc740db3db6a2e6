"""A fitted stand-in for a slow model."""
