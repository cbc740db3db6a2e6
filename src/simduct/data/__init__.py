"""Records, reads and audits datasets in Minari's format.

Start with `store`, which finds a dataset and describes it. Other packages use `recorder` or
`writing` to make one, `noise` to vary its actions, `reading` to load it and `audit` to check it.
The other modules hold episodes in memory and convert Minari's file formats.
"""
