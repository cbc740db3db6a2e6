"""A small typed representation of numeric code, from which C and ONNX are printed.

A `Program` is a list of operations on vectors of fixed sizes. It has no branch, loop or call, so it
takes the same time and memory for every input, and it can be stored as data.

Start at `program`. `operators` defines what each operation means, `builder` writes programs,
`interpreter` runs them in NumPy, and `storage` turns them into JSON and arrays and back.
`translation` makes a program of a user's Python function.
"""
