"""The networks that PPO trains: one small interface, and two back ends that implement it.

Start with `network`, the interface. `compiled` implements it for plain layers on the CPU, with the
matrix product in `products`. `pytorch` implements it for attention and other devices, and is the
only module here that imports PyTorch. `actor` chooses a batch's actions with either.
"""
