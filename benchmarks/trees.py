"""Time fannet on tree ensembles beside Veritas and a MILP, and check that their answers agree.

    python -m benchmarks.trees                       the reference exports
    python -m benchmarks.trees rf_cancer --rows 10   a seeded sample of rows
    python -m benchmarks.trees --rows 1000           jittered copies, if a case has fewer rows
    python -m benchmarks.trees --trained             each library's defaults, from a fresh seed
    python -m benchmarks.trees --audit               the audits of a table of 10,000 rows

Times are CPU seconds on one thread. "search" is fannet's search alone, and "whole" is a warm
`certify` call, with reading and replay. A peer is timed on its search alone: it is handed its trees
and boxes, and nothing is replayed. It bisects the levels for the likeliest rival, lowering its
bracket to each counterexample, and then asks about each other rival once, unless that breaks
sooner. A time-out counts at its limit. Both ratios are against the faster peer on the case; the
slower one is stopped once it has lost. With --peer-rows, the peers take only that many rows, and
their time is scaled up.
"""

import argparse
import resource
import secrets
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from time import perf_counter, process_time
from typing import Any

import numpy as np
import pandas as pd
from sklearn import datasets, ensemble
from threadpoolctl import threadpool_limits

import fannet
from benchmarks import cases, tables
from fannet.arrays import Floats
from fannet.certifying.outcomes import OPEN, Outcome, Status
from fannet.certifying.prover import Prover
from fannet.certifying.search import search_rows
from fannet.engines.protocol import UnsafeSets
from fannet.engines.registry import open_engine
from fannet.study.study import Study

Case = tuple[str, Any, pd.DataFrame]
"""A name, a file or a fitted object, and a table."""

_MOST_CODES = 10  # a column with more values than this is a measurement


class Peer:
    """A solver from `tree_solvers`, which finds tolerances in a study."""

    def __init__(self, solver: Callable[..., Any], study: Study, limit: float) -> None:
        self.solver, self.study, self.limit = solver, study, limit
        self.fixed = ~study.region.movable().any(axis=0)
        self._built: dict[tuple[int, int, bytes], Any] = {}

    def _against(self, row: int, rival: int) -> Any:
        from benchmarks.tree_solvers import lead_trees

        point, own = self.study.region.centre[row], int(self.study.labels[row])
        key = (own, rival, point[self.fixed].tobytes())
        if key not in self._built:
            trees = lead_trees(self.study.model.scorer.forest, own, rival, point, self.fixed)
            self._built[key] = self.solver(*trees)
        return self._built[key]

    def search(self, row: int) -> tuple[int | None, float]:
        """The row's tolerance, or None if time ran out, and the seconds taken."""
        study, region = self.study, self.study.region
        order = np.argsort(-study.model.scorer.evaluate(region.centre[[row]])[0]).tolist()
        solvers = [self._against(row, rival) for rival in order if rival != study.labels[row]]
        boxes = region.boxes(np.full(region.top + 1, row), np.arange(region.top + 1))
        started, broken = process_time(), region.top + 1
        for place, solver in enumerate(solvers):
            safe, level = 0, broken - 1 if place else broken // 2
            while broken - safe > 1:
                left = started + self.limit - process_time()
                found = solver(boxes.lower[level], boxes.upper[level], left) if left > 0 else None
                if found is None:
                    return None, self.limit
                if found is False:
                    safe = level
                else:
                    broken = max(min(level, _first_level(found, *boxes[1:3])), safe + 1)
                level = (safe + broken) // 2
        return broken - 1, min(process_time() - started, self.limit)


def _first_level(ranges: dict[int, tuple[float, float]], lower: Floats, upper: Floats) -> int:
    """The first of some nested boxes that meets all the `ranges`."""
    inputs, (low, end) = list(ranges), np.reshape(list(ranges.values()), (-1, 2)).T
    return int(((upper[:, inputs] < low) | (lower[:, inputs] >= end)).any(axis=1).sum())


def _timed(work: Callable[[], Any]) -> tuple[Any, float]:
    """The result, and the median time of up to nine runs; fewer if they are long."""
    times: list[float] = []
    while len(times) < 9 and sum(times) < 1:
        started = process_time()
        result = work()
        times.append(process_time() - started)
    return result, float(np.median(times))


def _search_seconds(study: Study, limit: float) -> float:
    """The search over levels, with the scorer standing in for the replay."""
    scorer, rows = study.model.scorer, np.flatnonzero(study.correct)
    unsafe = UnsafeSets.outscored(study.labels, scorer.outputs)
    prover = Prover(open_engine("native", scorer), study.region, unsafe)

    def replay(_: Any, points: Floats) -> Any:
        return scorer.evaluate(points).argmax(axis=1)

    given = (study.model, prover, study.labels, rows)
    return _timed(lambda: list(search_rows(*given, seconds=limit, replay=replay)))[1]


def compare(case: Case, limit: float, peer_rows: int | None) -> dict[str, Any]:
    name, model, table = case
    fannet.certify(model, table, jobs=1, timeout=limit)
    result, whole = _timed(lambda: fannet.certify(model, table, jobs=1, timeout=limit))
    outcomes = [one for one in result.outcomes if one.status != Status.MISCLASSIFIED]
    line = {"case": name, "rows": len(outcomes), "open": sum(o.status in OPEN for o in outcomes)}
    line |= {"search": _search_seconds(result.study, limit), "whole": whole}
    if peer_rows == 0:
        return line

    raced = outcomes[:peer_rows]
    line |= _race(result.study, raced, limit)
    line["peer"] *= len(outcomes) / len(raced)
    return line | {f"{own} ratio": line["peer"] / line[own] for own in ("search", "whole")}


def _race(study: Study, outcomes: list[Outcome], limit: float) -> dict[str, Any]:
    """The peer that has spent less takes its next row, until that one has no row left."""
    from benchmarks.tree_solvers import SOLVERS

    peers = {name: Peer(solver, study, limit) for name, solver in SOLVERS.items()}
    spent, found = dict.fromkeys(peers, 0.0), {name: [] for name in peers}
    disagreements = 0
    while len(found[name := min(spent, key=spent.get)]) < len(outcomes):
        own = outcomes[len(found[name])]
        tolerance, seconds = peers[name].search(own.row)
        found[name].append(tolerance)
        spent[name] += seconds
        if not _agree(own, tolerance):
            disagreements += 1
            print(f"Row {own.row}: fannet {own.proven} ({own.status}), {name} {tolerance}")
    best = {"faster peer": name, "peer": spent[name], "peer open": found[name].count(None)}
    return best | {"disagreements": disagreements}


def _agree(outcome: Outcome, tolerance: int | None) -> bool:
    """Peers know nothing of rounding, so they may prove more of a borderline row."""
    if tolerance is None or tolerance == outcome.proven:
        return True
    unsure = outcome.status in (*OPEN, Status.BORDERLINE)
    return unsure and outcome.proven < tolerance < (outcome.broken or [np.inf])[0]


def reference_cases(names: list[str]) -> Iterator[Case]:
    if (reference := cases.reference_folder()) is None:
        raise SystemExit("FANNET_REFERENCE_DIR is not set. Try --trained.")
    known = sorted(path.parent.name for path in reference.glob("trees/*/expected.json"))
    for name in names or known:
        folder = reference / "trees" / name
        yield name, folder / "model.onnx", pd.read_csv(folder / "test.csv")


def sampled(table: pd.DataFrame, rows: int, seed: int) -> pd.DataFrame:
    """Some of the rows, or if there are too few, copies with 5% of jitter on each measurement."""
    if rows <= len(table):
        return table.sample(rows, random_state=seed)
    copies, random = (
        table.sample(rows, replace=True, random_state=seed),
        np.random.default_rng(seed),
    )
    for name, column in table.select_dtypes("number").items():
        if name != "label" and column.nunique() > _MOST_CODES:
            moved = copies[name] * random.uniform(0.95, 1.05, rows)
            copies[name] = moved.round() if (column.dropna() % 1 == 0).all() else moved
    return copies


def default_model(library: str, seed: int) -> Any:
    if library == "xgboost":
        from xgboost import XGBClassifier

        return XGBClassifier(random_state=seed, n_jobs=1)
    if library == "lightgbm":
        from lightgbm import LGBMClassifier

        return LGBMClassifier(random_state=seed, n_jobs=1, verbose=-1)
    if library == "catboost":
        from catboost import CatBoostClassifier

        quiet = {"verbose": False, "allow_writing_files": False}
        return CatBoostClassifier(random_seed=seed, thread_count=1, **quiet)
    return getattr(ensemble, f"{library}Classifier")(random_state=seed)


def _fitted(library: str, rows: Floats, labels: Any, tested: int, seed: int) -> Case:
    order = np.random.default_rng(seed).permutation(len(rows))
    table = pd.DataFrame(rows[order]).add_prefix("x")
    model = default_model(library, seed).fit(table[tested:], labels[order][tested:])
    return library, model, table.assign(label=labels[order])[:tested]


def trained_cases(names: list[str], seed: int) -> Iterator[Case]:
    """Each library's default model, on a seeded split of the breast-cancer rows."""
    usual = ["RandomForest", "ExtraTrees", "GradientBoosting", "HistGradientBoosting"]
    for library in names or [*usual, "xgboost", "lightgbm", "catboost"]:
        yield _fitted(library, *datasets.load_breast_cancer(return_X_y=True), 40, seed)


def large_case(library: str, seed: int) -> Case:
    """10,000 rows of 30 inputs to audit, and a default model trained on 10,000 others."""
    rows, labels = datasets.make_classification(20_000, 30, n_informative=10, random_state=seed)
    # Like measurements: positive, and each in a unit of its own.
    units = 10 ** np.random.default_rng(seed).uniform(-1, 2, 30)
    return _fitted(library, (rows / rows.std(axis=0) + 4) * units, labels, 10_000, seed)


def _audit(library: str, seed: int, budget: float | None) -> str:
    _, model, table = large_case(library, seed)
    fannet.audit(model, table[:20], max_noise=3)
    started, used = perf_counter(), process_time()
    result = fannet.audit(model, table, budget=budget)
    seconds, used = perf_counter() - started, process_time() - used
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    left = int(result.certification.outcomes.are(*OPEN).sum())
    return f"{library}: {seconds:.1f} s ({used:.1f} s of CPU), {memory:.0f} MB, {left} rows open"


def page_table(found: pd.DataFrame) -> pd.DataFrame:
    def noted(seconds: float, open_rows: int) -> str:
        return f"{seconds:.2g} ({open_rows} open)" if open_rows else f"{seconds:.2g}"

    peer = list(map(noted, found["peer"], found["peer open"]))
    columns = {
        "Case": "`" + found["case"] + "`",
        "Rows": found["rows"],
        "Search": found["search"].map("{:.2g}".format),
        "Whole": list(map(noted, found["whole"], found["open"])),
        "Faster peer": found["faster peer"] + ", " + peer,
        "Search, times faster": found["search ratio"],
        "Whole, times faster": found["whole ratio"],
    }
    return pd.DataFrame(columns)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", help="reference exports, or libraries to train with")
    parser.add_argument("--trained", action="store_true", help="train the models now")
    parser.add_argument("--audit", action="store_true", help="time two large audits instead")
    parser.add_argument("--rows", type=int, help="a sample of this many rows of each case")
    parser.add_argument("--peer-rows", type=int, help="how many of those the peers take")
    parser.add_argument("--limit", type=float, default=5, help="seconds for each row")
    parser.add_argument("--budget", type=float, help="seconds for an audit's searches")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6))
    parser.add_argument("--no-peers", action="store_true", help="time fannet alone")
    given = parser.parse_args()

    print(f"Seed {given.seed}")
    if given.audit:
        for library in given.cases or ["RandomForest", "xgboost"]:
            with ProcessPoolExecutor(1, get_context("spawn")) as process:  # for its own peak memory
                audit = process.submit(_audit, library, given.seed, given.budget)
                print(audit.result(), flush=True)
        return

    names, lines = given.cases, []
    with threadpool_limits(1):
        chosen = trained_cases(names, given.seed) if given.trained else reference_cases(names)
        for name, model, table in chosen:
            rows = sampled(table, given.rows, given.seed) if given.rows else table
            peer_rows = 0 if given.no_peers else given.peer_rows
            lines.append(compare((name, model, rows), given.limit, peer_rows))
            print(f"{name} is done", flush=True)
    table = pd.DataFrame(lines)
    disagreements = 0 if given.no_peers else table.pop("disagreements").sum()
    shown = table if given.no_peers else page_table(table)
    tables.show(shown)
    if not given.no_peers:
        print(f"The search, at the median: {table['search ratio'].median():.0f} times faster")
        print(f"The whole call, at the median: {table['whole ratio'].median():.1f} times")
        print(f"The whole call, in sum: {table['peer'].sum() / table['whole'].sum():.0f} times")
    if disagreements:
        raise SystemExit(f"{disagreements} answers disagree.")


if __name__ == "__main__":
    main()
