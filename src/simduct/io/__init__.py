"""Reads and writes files, for every layer above `core`. Other packages may use any module here.

To store something, start at `files` (atomic writes) and `formats` (names and versions). `ownership`
keeps simduct from replacing a user's file, and `locks` and `forks` keep other processes out. To
read a user's data, start at `tables` and `times`. `fingerprint` identifies a task or a model.
"""
