"""Reads dates and times, however a table spells them, as seconds since 1970 in UTC.

Other packages use `column.read_times`, `zones`, and `text` for single moments. Start at
`read_times`, which takes a whole column through these steps: `parts` joins a time that is spread
over several columns, `intervals` splits a start from its end, `spellings` reads single cells, and
`zones` turns local times into UTC. `beside` reads the columns that qualify a time.

A "moment" is seconds since 1970 in UTC. A "wall time" (`walls` in the code) is what a local clock
shows, counted as if that clock showed UTC. When daylight saving time ends, an hour of wall times
occurs twice, in a first and a second "pass". `repeats` tells the passes apart in a file, and
`arrivals` does so for messages.
"""
