"""Reads CSV, JSON Lines and Parquet files, and resumes them where a ledger stopped.

Only `reading` is used from outside. Start there, at `open_file`.
"""
