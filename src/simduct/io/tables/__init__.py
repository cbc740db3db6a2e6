"""The one reader of tables in text, for event streams, `read_table` and the logs of `simduct fit`.

Start reading at `sheet`. A file goes through `unpacking`, `records` (lines into cells), `header`
(the separator and the header's row), `headings` (a name's column), `body` (the rows),
`column_units`, and `cells` and `quantities` (numbers). None of these decides what becomes of a bad
row: a stream sets it aside, and `sheet` refuses the file.
"""
