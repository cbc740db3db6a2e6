"""Reads events from files, Kafka or a generating function, and puts them into one order.

Start at `opening`, which makes a reader for each file or partition and gives them to an `Intake`.
`files` and `kafka` implement the interfaces in `readers`, `decoding` turns their cells into
`events`, and `intake` merges those. Other packages use `source`, `events`, `opening` and `intake`.
"""
