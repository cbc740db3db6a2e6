"""The passes that simduct adds to Numba's compiler. Start at `pipeline`, which orders them."""
