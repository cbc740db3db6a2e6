"""Reads dates and times, however a table spells them, as seconds since 1970 in UTC.

Start at `column.read_times`, which takes a whole column through these steps: `parts` joins a time
that is spread over several columns, `intervals` parts a start from its end, `spellings` reads
single cells, and `zones` turns what a local clock shows into a moment. The hour that repeats at a
clock change is settled by `repeats` for a file, and by `arrivals` for messages. `beside` reads
the columns that qualify a time, such as its milliseconds.

A "wall time" is what a local clock shows, counted in seconds as if that clock showed UTC.
"""
