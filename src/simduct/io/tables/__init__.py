"""Reads tables in text files, for event streams, `read_table` and the logs of `simduct fit`.

Start reading at `sheet`, which shows the steps: `unpacking` decompresses a file, `records` splits
its lines into cells, `header` finds the separator and the header, `headings` finds a name's column,
`body` collects the rows, and `column_units` and `quantities` give numbers in a unit. Other packages
may use each step. The caller decides about a bad row: a stream sets it aside, and `sheet` refuses
the file.
"""
