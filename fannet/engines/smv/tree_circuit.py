"""A problem about trees in unsigned words. Each leaf is rounded down, to the unit of its sum."""

from typing import NamedTuple

from fannet.engines.exact.cells import Axis
from fannet.engines.exact.forest import Constraint, Leaf, TreeProblem
from fannet.engines.smv.circuit import Addition, Word, add_up


class TreeSum(NamedTuple):
    """`total` adds up the words of `trees`.

    Where the constraint holds, `total` is at most `may_hold`. Up to `must_hold`, it does hold.
    """

    trees: list[tuple[Word, list[Leaf]]]
    additions: list[Addition]
    total: Word
    may_hold: int
    must_hold: int


class TreeCircuit(NamedTuple):
    """`cells` has each axis that some tree tests, with the numbers of its cells."""

    cells: list[tuple[Axis, range]]
    clauses: list[list[TreeSum]]


def build_tree_circuit(problem: TreeProblem, bits: int) -> TreeCircuit:
    """Each sum stays under `2**bits` units."""
    clauses = [
        [_sum(f"margin{k}", one, bits) for k, one in zip(numbers, clause, strict=True)]
        for numbers, clause in zip(problem.clauses, problem.written_out(), strict=True)
    ]
    trees = (leaves for clause in clauses for total in clause for _, leaves in total.trees)
    tested = {test.axis.input for leaves in trees for leaf in leaves for test in leaf.tests}
    spans = zip(problem.axes, *problem.span.tolist(), strict=True)
    cells = [(axis, range(first, last + 1)) for axis, first, last in spans if axis.input in tested]
    return TreeCircuit(cells, clauses)


def _sum(name: str, constraint: Constraint, bits: int) -> TreeSum:
    spread = sum(max(leaf.value for leaf in leaves) for leaves in constraint.trees.values())
    unit = 2 ** max(spread.bit_length() - bits, 0)
    trees, lost = [], 0
    for number, leaves in constraint.trees.items():
        rounded = [Leaf(tests, value // unit) for tests, value in leaves]
        trees.append((Word(f"{name}_tree{number}", max(leaf.value for leaf in rounded)), rounded))
        lost += max(leaf.value % unit for leaf in leaves)
    additions, total = add_up(name, [word for word, _ in trees])
    limit = constraint.limit
    return TreeSum(trees, additions, total, limit // unit, (limit - lost) // unit)
