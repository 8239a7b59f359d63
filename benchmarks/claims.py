"""Time `fannet prove` beside Veritas and a MILP, and check that their answers agree.

    python -m benchmarks.claims             tree ensembles
    python -m benchmarks.claims --networks  networks from `fannet train`

Each finds the greatest change against a claim. Times are CPU seconds on one thread. "Search" is
fannet's differencing and search, and "whole" is a warm `prove` call, which also reads and probes
the model, tries the table's rows and replays the pair. A peer is timed on its search alone. It gets
two copies of the model that share all other inputs, less the trees that never cut the feature.
"""

import argparse
from collections.abc import Iterator
from time import process_time
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import block_diag
from sklearn import datasets
from threadpoolctl import threadpool_limits

import fannet
from benchmarks import solvers, tables
from benchmarks.tree_solvers import SOLVERS, Split, lead_trees, run_for
from benchmarks.trees import default_model
from fannet.data.arrhythmia import load_arrhythmia
from fannet.model.network.layers import layers_of
from fannet.proving.pairs import Pairs
from fannet.proving.question import Question
from fannet.proving.search import Search
from fannet.regions.box import Box

Case = tuple[str, Any, pd.DataFrame, dict[str, str]]
"""A name, a model, its table, and one claim."""

_ECG = [
    *("sex", "age", "qrs_duration", "pr_interval", "qt_interval", "t_interval", "p_interval"),
    *("qrs_angle", "v6_t_amplitude", "avr_t_amplitude", "v3_r_amplitude", "weight", "label"),
]
_OUT_OF_ORDER = -1e3


def _tables(seed: int) -> dict[str, pd.DataFrame]:
    """Each has 12 inputs, among them `sex` and `age`."""
    rows, labels = datasets.make_classification(
        5000, 12, n_informative=8, flip_y=0.1, shuffle=False, random_state=seed
    )
    made = pd.DataFrame(rows.round(2), columns=["sex", "age", *(f"x{j}" for j in range(10))])
    made = made.assign(sex=1 * (made["sex"] > 0), label=labels).sample(frac=1, random_state=seed)
    ecg = load_arrhythmia()[_ECG]
    return {"ecg": ecg.assign(label=1 * (ecg["label"] == "arrhythmia")), "synthetic": made}


def _claims(name: str, model: Any, table: pd.DataFrame) -> Iterator[Case]:
    yield f"{name}, ignores sex", model, table, {"ignores": "sex"}
    yield f"{name}, rises with age", model, table, {"rises": "age"}


def tree_cases(seed: int) -> Iterator[Case]:
    ecg, synthetic = _tables(seed).values()
    libraries = ["xgboost", "lightgbm", "GradientBoosting", "RandomForest"]
    models = [(library, default_model(library, seed), ecg) for library in libraries]
    large = default_model("xgboost", seed)
    large.set_params(n_estimators=800, max_depth=8, learning_rate=0.05)
    models += [("xgboost of 800, depth 8", large, ecg)]
    models += [("xgboost, synthetic", default_model("xgboost", seed), synthetic)]
    models += [("xgboost of 800, depth 8, synthetic", large, synthetic)]
    for name, model, table in models:
        yield from _claims(name, model.fit(table.drop(columns="label"), table["label"]), table)


def network_cases(seed: int) -> Iterator[Case]:
    for name, table in _tables(seed).items():
        yield from _claims(name, fannet.train(table, seed=seed).model, table)


# The peers' queries. The second patient's value of the feature is one more input.


def _second(tree: Split | float, feature: int, last: int) -> Split | float:
    if not isinstance(tree, Split):
        return tree
    sides = (_second(side, feature, last) for side in tree[2:])
    return Split(last if tree.feature == feature else tree.feature, tree.cut, *sides)


def _negated(tree: Split | float) -> Split | float:
    return Split(*tree[:2], *map(_negated, tree[2:])) if isinstance(tree, Split) else -tree


def _tree_peer(solver: Any, question: Question, limit: float) -> tuple[float | None, float]:
    """The greatest change, or None if time ran out, and the seconds taken."""
    (claim,), forest = question.claims, question.graph.forest
    j, last, seconds = claim.column, forest.inputs, 0.0
    (form,), box = question.score.forms, question.domain.box(*question.cases(claim))
    leads = lead_trees(forest, 0, 1, box.centre, np.zeros(last, bool))[0]
    leads = [tree for tree in leads if _second(tree, j, last) != tree]
    # A tree for each cut bars a second value that lies under the first.
    cuts = np.unique(forest.cut[forest.feature == j]).tolist() if claim.kind == "rises" else []
    order = [Split(j, cut, 0.0, Split(last, cut, _OUT_OF_ORDER, 0.0)) for cut in cuts]
    found = []
    for sign in claim.signs:
        trees = [*map(_negated, leads), *(_second(tree, j, last) for tree in leads)]
        built = solver([*(trees if sign > 0 else map(_negated, trees)), *order], 0.0)
        started = process_time()
        found.append(built.greatest(box.lower, box.upper, limit - seconds))
        seconds += process_time() - started
        if found[-1] is None:
            return None, limit
    scale = np.abs(forest.leaves @ form).max() / np.abs(np.diff(forest.leaves)).max()
    return max(found) * scale, seconds


def _network_peer(question: Question, limit: float) -> tuple[float, float, float]:
    """The greatest change that the MILP finds, its bound, and the seconds taken."""
    (claim,), domain, started = question.claims, question.domain, process_time()
    whole, j = Box.between(domain.low, domain.high), claim.column
    (weight, bias), *later = solvers.margin_chain(layers_of(question.graph), whole, 1, 0)
    own, shared = weight[:, [j]], weight * (np.arange(weight.shape[1]) != j)
    if claim.kind == "rises":
        first = np.block([[weight, 0 * own], [shared, own]]), np.tile(bias, 2)
    else:
        first = np.vstack([shared, shared]), np.append(bias - own[:, 0], bias + own[:, 0])
    twins = [first, *((block_diag(w, w), np.tile(b, 2)) for w, b in later[:-1])]
    found, most = [], []
    for done, sign in enumerate(claim.signs):
        chain = [*twins, (sign * np.hstack([later[-1][0], -later[-1][0]]), np.zeros(1))]
        highs, _ = solvers.margin_program(chain, solvers.linear_bounds(chain))
        if claim.kind == "rises":
            highs.addRow(-np.inf, 0, 2, [j, weight.shape[1]], [1, -1])
            for code in np.flatnonzero(domain.whole).tolist():  # It is 0 or 1, scaled to ±1.
                highs.addRow(-1, -1, 2, [code, highs.addBinary().index], [1, -2])
        run_for(highs, (started + limit - process_time()) / (len(claim.signs) - done))
        found.append(-highs.getInfo().objective_function_value)
        most.append(-highs.getInfo().mip_dual_bound)
    return max(found), max(most), process_time() - started


# The comparisons.


def _own(case: Case, limit: float) -> tuple[Question, float, float, float]:
    """The question, the greatest change found, its bound, and the seconds taken."""
    _, model, table, claim = case
    fannet.prove(model, table, jobs=1, budget=0.1, **claim)
    started = process_time()
    result = fannet.prove(model, table, jobs=1, budget=limit, **claim)
    (finding,) = result.findings
    return result.question, finding.found, finding.bound.exact, process_time() - started


def compare_trees(case: Case, limit: float, peers: bool) -> dict[str, Any]:
    question, found, most, whole = _own(case, limit)
    (claim,), settled, search = question.claims, most <= 1.001 * found + 1e-6, whole
    if whole < limit / 2:
        pairs, started = Pairs(question, claim, claim.column), process_time()
        Search(pairs).run(pairs.random(0), limit)
        search = process_time() - started
    line = {"Case": case[0], "Change": f"{found:.3g}" + ("" if settled else f" to {most:.3g}")}
    line |= {"Search": search, "Whole": whole}
    if not peers:
        return line
    least, name = limit, "neither"
    for other, solver in SOLVERS.items():  # A later one is stopped once it has lost.
        greatest, seconds = _tree_peer(solver, question, least)
        if greatest is not None:
            if not found - 1e-4 <= greatest <= most + 1e-4:
                raise SystemExit(f"{case[0]}: {other} finds {greatest}, and fannet {found}.")
            least, name = seconds, other
    line["Faster peer"] = f"{name}, {least:.2g}"
    return line | {"Search, times faster": least / search, "Whole, times faster": least / whole}


def compare_networks(case: Case, limit: float, peers: bool) -> dict[str, Any]:
    question, found, most, whole = _own(case, limit)
    line = {"Case": case[0], "Change": f"{found:.4g} to {most:.4g}", "Whole": whole}
    if not peers:
        return line
    theirs, their_most, seconds = _network_peer(question, limit)
    if max(found, theirs) > 1.001 * min(most, their_most) + 1e-4:
        raise SystemExit(f"{case[0]}: the MILP finds {theirs} to {their_most}, against {line}.")
    return line | {"MILP's change": f"{theirs:.4g} to {their_most:.4g}", "MILP": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("words", nargs="?", default="", help="only the cases with these words")
    parser.add_argument("--networks", action="store_true", help="networks, and not trees")
    parser.add_argument("--limit", type=float, default=10, help="seconds for each claim")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--no-peers", action="store_true", help="time fannet alone")
    given, lines = parser.parse_args(), []
    cases, compare = (
        (network_cases, compare_networks) if given.networks else (tree_cases, compare_trees)
    )
    with threadpool_limits(1):
        for case in cases(given.seed):
            if given.words in case[0]:
                lines.append(compare(case, given.limit, not given.no_peers))
                print(lines[-1], flush=True)
    tables.show(pd.DataFrame(lines))


if __name__ == "__main__":
    main()
