"""A trained policy, and what is needed to store, guard and export it.

Start with `policy`, which runs a network in NumPy, and `runs`, which saves and loads it. `wiring`
and `seen` are the records that go with it, and `scripted` plays a hand-written controller in its
place, as `compiled_scripted` does in machine code. `corrected` adds a network's correction to such
a controller, which it carries as an `embedded` program. Other packages may use every module. None
of them needs a learner, and only `devices` and `guard.fitting` import PyTorch.
"""
