"""The ledger: the SQLite file of a loop's decisions, outcomes and credits, and of its state.

Start reading at `schema.sql` and then `store`, through which the higher folders reach the file.
`recording` writes a batch's rows. `exporting` and `shapley_fitting` read a ledger for the user.
"""
