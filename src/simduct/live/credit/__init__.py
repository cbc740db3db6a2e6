"""Shares each outcome among the decisions that earned it."""
