"""Units, as datasheets write them. Start at `conversion`, which is what other packages use.

`table` lists the known units, `spelling` reads their text, and pint multiplies them out.
`coherent` does so without loading pint where all are SI's own.
`earlier` reads the units in files of release 0.1.0.
"""
