"""Turn a simulator into a fast, crash-proof, reproducible Gymnasium environment."""

import lazy_loader as _lazy

from simduct.core.version import VERSION as _VERSION
from simduct.tasks import _register_catalogue

__getattr__, __dir__, __all__ = _lazy.attach_stub(__name__, __file__)
__version__ = _VERSION

_register_catalogue()
