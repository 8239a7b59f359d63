"""Time fannet beside Marabou and a MILP, on one thread, and check that their answers agree.

    python -m benchmarks.peers                         leukemia, iris, heart (or the bundled models)
    python -m benchmarks.peers wdbc digits --rows 10   a seeded sample of rows
    python -m benchmarks.peers --trained 6 --rows 4    networks trained now, from a fresh seed

Times are CPU seconds. fannet's is a whole warm `certify` call, with reading and replay. A peer
starts from the loaded network, and bisects the levels, one rival class at a time, likeliest first.
A handed peer is told the tolerance, and only proves it. A time-out counts at its limit, so a row
that nobody finishes pulls the ratio to 1. Limits are by the wall clock, so a run with time-outs
needs an idle machine. For trained networks a second table has the mean proven level within the
limit, open rows included. Bisection may spend all of it on one level, so on an open row a peer has
the limit afresh to climb from plain CROWN's level, and is credited with the better of the two.
"""

import argparse
import secrets
import tempfile
from pathlib import Path
from time import process_time
from typing import NamedTuple

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import fannet
from benchmarks import cases, tables
from benchmarks.solvers import SOLVERS, Solver, crown, margin_chain
from fannet.certifying.outcomes import Outcome, Status
from fannet.model.graph.passes import expand
from fannet.model.network.layers import merge
from fannet.study.study import Study

_SETTLED = (Status.DECIDED, Status.BORDERLINE)
_TOOLS = ("fannet", *SOLVERS)


class Run(NamedTuple):
    """A peer's work on one row. The tolerance is None if it ran out of time.

    proven: the highest level that it had proven by then.
    """

    tolerance: int | None
    seconds: float
    proven: int


class Peer:
    def __init__(self, solver: Solver, study: Study, limit: float) -> None:
        self.solver, self.study, self.limit = solver, study, limit
        self.layers = merge(expand(study.model.scorer))
        self.scores = study.model.scorer.evaluate(study.region.centre)

    def search(self, row: int, safe: int, broken: int) -> Run:
        """Bisect between a level that is safe and one that is not."""
        started = process_time()
        while broken - safe > 1:
            level = (safe + broken) // 2
            if (holds := self._holds(self.solver, row, level, started)) is None:
                return Run(None, self.limit, safe)
            safe, broken = (level, broken) if holds else (safe, level)
        return Run(safe, min(process_time() - started, self.limit), safe)

    def climb(self, row: int) -> int:
        """The level reached within the limit, one level at a time: by CROWN, then by the solver."""
        started, level = process_time(), 0
        for solver in (crown, self.solver):
            while level < self.study.region.top and self._holds(solver, row, level + 1, started):
                level += 1
        return level

    def _holds(self, solver: Solver, row: int, level: int, started: float) -> bool | None:
        target, box = int(self.study.labels[row]), self.study.region.box(row, level)
        for rival in np.argsort(-self.scores[row]):
            if rival == target:
                continue
            left = started + self.limit - process_time()
            chain = margin_chain(self.layers, box, target, rival)
            if not (holds := solver(chain, left) if left > 0 else None):
                return holds
        return True


def compare(case: cases.Case, rows: int | None, limit: float, seed: int, handed: bool) -> dict:
    def timed(table: Path | pd.DataFrame) -> tuple[fannet.ToleranceResult, float]:
        """fannet's result, and the median time of up to nine runs; fewer if they are long."""
        times: list[float] = []
        while len(times) < 9 and sum(times) < 1:
            started = process_time()
            result = fannet.certify(case.model, table, jobs=1, timeout=limit, **case.options)
            times.append(process_time() - started)
        return result, float(np.median(times))

    table = pd.read_csv(case.table).sample(rows, random_state=seed) if rows else case.table
    result, ours = timed(table)
    study = result.study
    outcomes = [o for o in result.outcomes if o.status != Status.MISCLASSIFIED]
    open_rows = sum(outcome.status not in _SETTLED for outcome in outcomes)
    line: dict[str, object] = {"case": case.name, "rows": len(outcomes)}
    line |= {"fannet": ours, "fannet open": open_rows}
    line["fannet level"] = np.mean([outcome.proven for outcome in outcomes])

    totals, handed_totals, disagreements = [], [], 0
    for name, solver in SOLVERS.items():
        peer = Peer(solver, study, limit)
        runs = [peer.search(outcome.row, 0, study.region.top + 1) for outcome in outcomes]
        for outcome, run in zip(outcomes, runs, strict=True):
            if not _agree(outcome, run):
                disagreements += 1
                found = f"fannet {outcome.proven} ({outcome.status}), {name} {run.tolerance}"
                print(f"{case.name}, row {outcome.row}: {found}")
        totals.append(sum(run.seconds for run in runs))
        line |= {name: totals[-1], f"{name} open": sum(run.tolerance is None for run in runs)}
        line[f"{name} level"] = np.mean(
            [
                run.proven if run.tolerance is not None else max(run.proven, peer.climb(own.row))
                for own, run in zip(outcomes, runs, strict=True)
            ]
        )
        if handed:
            proofs = [peer.search(o.row, o.proven - 1, o.proven + 1) for o in outcomes if o.proven]
            handed_totals.append(sum(run.seconds for run in proofs))
    line |= {"best peer": min(totals), "ratio": min(totals) / ours, "disagreements": disagreements}
    return line | ({"handed": min(handed_totals) / ours} if handed else {})


def _agree(outcome: Outcome, run: Run) -> bool:
    """Peers know nothing of rounding, so they may prove a borderline row one level higher."""
    if run.tolerance is None:
        return True
    highest = outcome.proven + (outcome.status == Status.BORDERLINE)
    return outcome.status in _SETTLED and outcome.proven <= run.tolerance <= highest


def times_table(found: pd.DataFrame) -> pd.DataFrame:
    table = pd.DataFrame({"Case": "`" + found["case"] + "`", "Rows": found["rows"]})
    table = table.assign(**{tool: _with_open(found, tool, tool, ".3g") for tool in _TOOLS})
    table["Times faster"] = found["ratio"]
    if "handed" in found:
        table["Times faster, if the peer knows the answer"] = found["handed"]
    return table


def levels_table(found: pd.DataFrame) -> pd.DataFrame:
    levels = {tool: _with_open(found, tool, f"{tool} level", ".1f") for tool in _TOOLS}
    return pd.DataFrame({"Network": found["case"], **levels})


def _with_open(found: pd.DataFrame, tool: str, column: str, style: str) -> list[str]:
    return [
        f"{value:{style}} ({rows} open)" if rows else f"{value:{style}}"
        for value, rows in zip(found[column], found[f"{tool} open"], strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", help="reference cases, models/NAME, or folders")
    parser.add_argument("--trained", type=int, default=0, help="how many networks to train")
    parser.add_argument("--rows", type=int, help="a sample of this many rows of each case")
    parser.add_argument("--limit", type=float, default=60, help="seconds for each row")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6))
    parser.add_argument("--no-handed", action="store_true", help="skip the handed peers")
    given = parser.parse_args()
    bundled = ["models/iris", "models/breast_cancer"]
    usual = cases.REFERENCE[:3] if cases.reference_folder() else bundled
    names = given.cases or ([] if given.trained else usual)

    print(f"Seed {given.seed}, {given.limit:g} s a row")
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        warm = cases.named(bundled[0])
        fannet.certify(warm.model, warm.table, jobs=1)
        chosen = [cases.named(name) for name in names]
        chosen += [cases.trained(k, given.seed, Path(folder)) for k in range(given.trained)]
        lines = []
        for case in chosen:
            lines.append(compare(case, given.rows, given.limit, given.seed, not given.no_handed))
            print(f"{case.name}: {lines[-1]['ratio']:.0f} times faster", flush=True)
    table = pd.DataFrame(lines)
    disagreements = table.pop("disagreements").sum()
    tables.show(times_table(table))
    if given.trained:
        print("Mean proven levels:")
        tables.show(levels_table(table))
    print(f"In sum: {table['best peer'].sum() / table['fannet'].sum():.0f} times faster")
    if disagreements:
        raise SystemExit(f"{disagreements} answers disagree.")
    print("Wherever a peer finishes, fannet does too, with the same answer.")


if __name__ == "__main__":
    main()
