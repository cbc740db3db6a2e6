"""Live tasks, which decide on a stream of events and are rewarded by what happens later.

`__init__.pyi` lists the public names, and `scenario` joins a task to its data for Gymnasium and the
commands. Start reading at `definition/task`, and then `loop/batches`. A folder imports only from
the lines above its own, which a contract in pyproject.toml enforces:

    definition
    deciding, sources
    tracking
    credit, lookahead
    ledger, replay
    policies
    monitoring
    learning
    loop, scenario
"""

import lazy_loader as _lazy

__getattr__, __dir__, __all__ = _lazy.attach_stub(__name__, __file__)
