"""Units, as datasheets write them. Start at `conversion`, which is what other packages use.

`table` lists the known units, `spelling` reads their text, and pint multiplies them out.
`earlier` reads the units in files of release 0.1.0.
"""
