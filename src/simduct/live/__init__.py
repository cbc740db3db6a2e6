"""Decide on a stream of events, and be rewarded by what happens later."""

import lazy_loader as _lazy

__getattr__, __dir__, __all__ = _lazy.attach_stub(__name__, __file__)
