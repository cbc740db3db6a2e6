"""Learns on from a running loop's ledger, in a process of its own."""
