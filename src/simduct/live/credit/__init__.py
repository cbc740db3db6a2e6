"""Credit assignment: shares each outcome among the decisions that earned it.

The ledger and the replay both use the `CreditAssigner` in `assignment`, which is where to start
reading. It works in memory, and knows nothing of the ledger.
"""
