"""What people look at: the player, videos and HTML reports.

Start with `snapshots`, the stream of states that all three are made from. `screen` lays out a
frame, `player` shows frames in a window and `video` writes them to a file. `report` writes a page
from `charts` and the parts that `episode` makes. Other packages may use every module. Policies come
in as plain functions, so nothing here depends on a learner.
"""
