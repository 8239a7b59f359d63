"""The `smv` engine."""

import re

from fannet.arrays import Floats
from fannet.engines.exact.boxes import moving, step_range
from fannet.engines.exact.engine import SolverEngine
from fannet.engines.exact.problem import Problem
from fannet.engines.exact.process import SolverError, SolverProcess, ending
from fannet.engines.smv.circuit import Circuit, TooWideError, build_circuit
from fannet.engines.smv.install import require_nusmv
from fannet.engines.smv.models import Steps, word_model
from fannet.model.network.steps import Network
from fannet.regions.box import Box

_FIRST_BITS, _MOST_BITS = 10, 24
_LONGEST_TABLE = 256

_HOLDS = re.compile(r"^-- no counterexample found with bound 0\b", re.MULTILINE)
_FAILS = re.compile(r"^-- specification .* is false$", re.MULTILINE)
_STEPS = re.compile(r"^\s*steps(\d+) = (-?\d+)$", re.MULTILINE)


class NuSMV:
    unstable = 3

    def __init__(self, command: list[str]) -> None:
        self.command = command
        self.process = SolverProcess("NuSMV", "fannet.engines.smv.worker")

    def too_long(self, box: Box) -> int | None:
        if not all(box.stride[j] for j in moving(box)):
            raise SolverError("NuSMV takes noise in whole steps only")
        return next((j for j in moving(box) if len(step_range(box, j)) > _LONGEST_TABLE), None)

    def solve(self, problem: Problem, deadline: float) -> Floats | None:
        """A trace that only the rounding made unsafe is excluded, and the words grow finer."""
        excluded: list[Steps] = []
        while True:
            try:
                circuit = build_circuit(problem, min(_FIRST_BITS + 2 * len(excluded), _MOST_BITS))
            except TooWideError as error:
                raise SolverError(str(error)) from None
            steps = self._trace(circuit, excluded, deadline)
            if steps is None:
                return None
            point = problem.box.lower.copy()
            point[list(steps)] = [circuit.grids[j][count] for j, count in steps.items()]
            if problem.is_answered_by(point):
                return point
            excluded.append(steps)

    def _trace(self, circuit: Circuit, excluded: list[Steps], deadline: float) -> Steps | None:
        """None only if NuSMV says that the property holds. Its exit status does not tell."""
        request = {"command": self.command, "model": word_model(circuit, excluded)}
        reply = self.process.ask(request, deadline)
        if reply["status"]:
            raise SolverError(f"NuSMV failed: {ending(reply['status'])}")
        holds, fails = _HOLDS.search(reply["output"]), _FAILS.search(reply["output"])
        if holds and not fails:
            return None
        steps = {int(j): int(count) for j, count in _STEPS.findall(reply["output"])}
        whole = steps.keys() == circuit.grids.keys() and steps not in excluded
        if fails and whole and all(count in circuit.grids[j] for j, count in steps.items()):
            return steps
        raise SolverError("NuSMV failed: it gave neither a proof nor a trace")


class SmvEngine(SolverEngine):
    """Bounded model checking in NuSMV, for noise in whole steps."""

    name = "smv"

    def __init__(self, network: Network, *, jobs: int = 1) -> None:
        super().__init__(network, jobs=jobs)
        self.command = require_nusmv()

    def solver(self) -> NuSMV:
        return NuSMV(self.command)
