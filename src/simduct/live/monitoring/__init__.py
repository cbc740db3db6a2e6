"""Failing safe, the metrics, and a ledger's report."""
