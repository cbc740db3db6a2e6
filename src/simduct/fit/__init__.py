"""Fitting surrogates, to a slow model or to a log."""
