"""Turns the cells of a file or message into events, in the same way for every kind of source.

The readers in `files` and `kafka` use it. Start at `fields`, which finds each field's column, and
go on to `rows`, which parses and checks the cells.
"""
