"""A network with no hidden layer needs no search: a constraint is least at a corner of the box."""

from fannet.compiled import fixed_memory_kernel
from fannet.engines.native.trusted import batch, bounds, findings, propagation, tree
from fannet.engines.native.trusted.batch import Asked, Memory, Results
from fannet.engines.native.trusted.program import Program
from fannet.engines.native.trusted.state import CLOSE, FOUND, OVERFLOW


@fixed_memory_kernel
def settle_linear(
    program: Program, asked: Asked, first: int, memory: Memory, results: Results
) -> int:
    """`search.search` from the root. It may leave open only a clause of several constraints."""
    layers, rounding, _ = program
    blank, node, dual, log, probe, _, scratch = memory
    for at in range(first, len(asked.seeds)):
        box = batch.box_of(asked.boxes, at)
        unsafe = batch.unsafe_of(asked.unsafe, at, scratch.clause_starts)
        batch.open_root(box, len(unsafe.starts) - 1, blank, node)
        batch.begin(box, rounding.roundoff, node, log, probe, scratch)
        if not propagation.by_intervals(
            layers, rounding, unsafe, node, log, scratch, asked.real, 1
        ):
            findings.note(log, OVERFLOW)

        while log.counters[FOUND] < OVERFLOW:
            bounds.reset(dual)
            lowest = probe.best[layers.starts[1]]
            clause, goal = findings.try_default_bounds(layers, unsafe, node, dual, log, lowest)
            if clause < 0:
                break
            findings.worst_corner(layers, unsafe, goal, node, dual, probe)
            findings.try_point(
                layers, unsafe, clause, box, node.lower, node.upper, node.error, log, probe, 0
            )
            if unsafe.starts[clause + 1] - unsafe.starts[clause] > 1:
                tree.postpone(node, log, scratch.pending)
                break
            # The bound was exact but for its allowance, so the corner is at most that far off.
            findings.note(log, CLOSE)
            node.live[clause] = 0.0
        if not batch.finish(at, log, probe, results):
            return at + 1
    return len(asked.seeds)
