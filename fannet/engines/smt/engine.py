"""The `smt` engine."""

import numpy as np

from fannet.arrays import Floats, Ints
from fannet.engines.exact.engine import SolverEngine
from fannet.engines.exact.forest import TreeProblem
from fannet.engines.exact.problem import Problem
from fannet.engines.exact.process import SolverProcess
from fannet.engines.exact.text import unit_name
from fannet.engines.smt.script import assertions, cell_assertions
from fannet.regions.box import Box


class Z3:
    unstable = 4
    leaves = 48

    def __init__(self) -> None:
        self.process = SolverProcess("z3", "fannet.engines.smt.worker")

    def too_long(self, box: Box) -> int | None:
        return None

    def solve(self, problem: Problem, deadline: float) -> Floats | None:
        values = self.process.ask("\n".join(assertions(problem)), deadline)["values"]
        if values is None:
            return None
        box = problem.box
        return np.array([values.get(unit_name(box, j), low) for j, low in enumerate(box.lower)])

    def solve_trees(self, problem: TreeProblem, deadline: float) -> Ints | None:
        values = self.process.ask("\n".join(cell_assertions(problem)), deadline)["values"]
        if values is None:
            return None
        return np.array([int(values[f"x{axis.input}"]) for axis in problem.axes], np.int64)


class SmtEngine(SolverEngine):
    """z3 over exact rationals, for real or stepped noise."""

    name = "smt"

    def solver(self) -> Z3:
        return Z3()
