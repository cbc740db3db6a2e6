"""The one reader of tables in text, for event streams, `read_table` and the logs of `simduct fit`.

A file goes through `unpacking`, `records` (lines into cells), `header` (the separator and the
headings), `body` (the rows), and `cells` and `quantities` (numbers and their units). None of them
decides what becomes of a bad row: `sheet` refuses the file, and a stream sets the row aside.
"""
