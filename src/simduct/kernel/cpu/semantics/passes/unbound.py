"""Stops a function that reads a variable before assigning it, where Numba would give 0."""

from collections.abc import Callable, Mapping

import numpy as np
from numba.core import analysis, ir

from simduct.kernel.cpu.semantics.rules import scalars
from simduct.kernel.cpu.semantics.statements import Rewrite


def guard_unbound_variables(function: ir.FunctionIR, code_of: Callable[[ir.Loc], int]) -> None:
    """Give each variable that may be unbound a flag, which its assignments set and its uses test.

    `code_of` returns the code of the line at a place.
    """
    blocks = function.blocks
    entry = blocks[min(blocks)]
    doubtful = sorted(name for name in _live_at_entry(blocks) if not name.startswith("$"))
    flags = {name: entry.scope.redefine(f"$bound_{name}", entry.loc) for name in doubtful}
    for block in blocks.values() if flags else ():
        rewrite = Rewrite(block)
        for flag in flags.values() if block is entry else ():
            rewrite.keep(ir.Assign(ir.Const(False, entry.loc), flag, entry.loc))
        for statement in rewrite.old:
            place, read = statement.loc, statement.list_vars()
            if isinstance(statement, ir.Assign):
                read.remove(statement.target)
            for name in sorted({each.name for each in read} & flags.keys()):
                line = rewrite.constant(np.int64(code_of(place)), place)
                test = rewrite.constant(scalars.require_bound, place)
                rewrite.assign(ir.Expr.call(test, [line, flags[name]], (), place), place)
            rewrite.keep(statement)
            if isinstance(statement, ir.Assign) and statement.target.name in flags:
                rewrite.keep(ir.Assign(ir.Const(True, place), flags[statement.target.name], place))


def _live_at_entry(blocks: Mapping[int, ir.Block]) -> set[str]:
    """Return the variables that some path from the start reads before it assigns them."""
    uses = analysis.compute_use_defs(blocks)
    live = {label: set(uses.usemap[label]) for label in blocks}
    while True:
        count = sum(map(len, live.values()))
        for label, block in reversed(list(blocks.items())):
            for successor in block.terminator.get_targets():
                live[label] |= live[successor] - uses.defmap[label]
        if sum(map(len, live.values())) == count:
            return live[min(blocks)]
