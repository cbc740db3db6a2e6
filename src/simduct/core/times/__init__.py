"""Reads dates and times, however a table spells them, as seconds since 1970 in UTC.

Start at `column.read_times`, which takes a whole column. `spellings` reads single cells.
"""
