"""Watches a loop: the fail-safe, the alarm for dropped input, and the report on a ledger.

`failsafe` declares the limits, and `alarms` and `frozen` apply them in the loop. `reference`
measures at training what they compare with. The commands use `report`. Start reading at `alarms`.
"""
