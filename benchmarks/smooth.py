"""Time fannet beside SCIP on smooth models, and check that their answers agree.

    python -m benchmarks.smooth                             five kinds of `pipelines`
    python -m benchmarks.smooth layer-norm --tables wdbc    one kind, with 30 inputs

Times are CPU seconds on one thread. fannet's is the search for each row's whole tolerance. SCIP is
told the level that fannet proved, and only proves that again. Building its program is not timed.
It gets the merged layers on the unit box, with a variable for each neuron, and with layer
normalisation multiplied out. It has no erf, so SiLU stands for GELU. Limits are by the wall clock,
so a run with time-outs needs an idle machine.
"""

import argparse
import logging
import warnings
from collections.abc import Callable
from time import process_time
from typing import Any

import numpy as np
import pandas as pd
import pyscipopt
from sklearn.model_selection import train_test_split

from benchmarks import pipelines, tables
from fannet.arrays import Floats
from fannet.certifying.outcomes import STATUSES, Status
from fannet.certifying.searcher import Searcher
from fannet.model.graph.multiplying import multiplied_out
from fannet.model.graph.passes import expand
from fannet.model.network.compiled_functions import image
from fannet.model.network.functions import RELU, function_of
from fannet.model.network.layers import Layers, merge
from fannet.regions.box import Box
from fannet.study.options import RunOptions
from fannet.study.study import prepare

KINDS = ["layer-norm", "rbf", "qda", "poly-svm", "silu"]
_CURVES: dict[str, Callable[[Any], Any]] = {
    "square": lambda z: z**2,
    "cube": lambda z: z**3,
    "sqrt": pyscipopt.sqrt,
    "exp": pyscipopt.exp,
    "silu": lambda z: z / (1 + pyscipopt.exp(-z)),
}


def _neuron(scip: Any, kind: int, total: Any, low: float, high: float) -> Any:
    """The value of a neuron whose sum is `total`. Only an unstable ReLU gets a binary."""
    bottom, top, _ = image(kind, low, high)
    z, h = scip.addVar(lb=low, ub=high), scip.addVar(lb=bottom, ub=top)
    scip.addCons(z == total)
    if kind != RELU:
        scip.addCons(h == _CURVES[function_of(kind).name](z))
    elif low >= 0:
        scip.addCons(h == z)
    elif high > 0:
        on = scip.addVar(vtype="B")
        scip.addConss([h >= z, h <= z - low * (1 - on), h <= high * on])
    return h


def solve(layers: Layers, box: Box, target: int, limit: float) -> tuple[str, float, Floats | None]:
    """Seek a point at which the other class wins. Returns SCIP's status, its time and any point."""
    scip = pyscipopt.Model()
    scip.hideOutput()
    scip.setParams({"limits/time": limit, "limits/solutions": 1})
    middle, radius = (box.lower + box.upper) / 2, (box.upper - box.lower) / 2
    moves = [scip.addVar(lb=-1, ub=1) for _ in middle]
    values = [m + r * move for m, r, move in zip(middle, radius, moves, strict=True)]
    ranges, sums = list(zip(box.lower, box.upper, strict=True)), []
    for unit in range(layers.starts[1], layers.starts[-1]):
        layer = np.searchsorted(layers.starts, unit, "right") - 1
        read = slice(layers.reads[layer], layers.starts[layer])
        weights, bias = layers.weight[unit, : read.stop - read.start], layers.bias[unit]
        terms = (w * value for w, value in zip(weights, values[read], strict=True) if w)
        sums.append(pyscipopt.quicksum(terms) + bias)
        if unit < layers.starts[-2]:
            low, high = np.sort(weights[:, None] * ranges[read]).sum(axis=0) + bias
            values.append(_neuron(scip, layers.kind[unit], sums[-1], low, high))
            ranges.append(image(layers.kind[unit], low, high)[:2])
    scores = sums[layers.starts[-2] - layers.starts[1] :]
    scip.setObjective(scores[target] - scores[1 - target])
    scip.setObjlimit(0.0)
    started = process_time()
    scip.optimize()
    seconds, point = process_time() - started, None
    if scip.getNLimSolsFound():
        point = middle + radius * np.clip([scip.getVal(move) for move in moves], -1, 1)
    return scip.getStatus(), seconds, point


def compare(kind: str, table: str, rows: int, limit: float) -> dict[str, object]:
    cells, labels = pipelines.TABLES[table]()
    train, test, known, truth = train_test_split(cells, labels, test_size=1 / 3, random_state=0)
    options = RunOptions.of(label="label", max_noise=40, jobs=1, timeout=limit)
    study = prepare(pipelines.KINDS[kind](train, known), test.assign(label=truth), options)
    model, region, targets = study.model, study.region, study.labels
    layers = merge(expand(multiplied_out(model.scorer) or model.scorer))
    searcher = Searcher.local(study)
    *chosen, spare = np.flatnonzero(model.predict(region.centre) == targets)[: rows + 1]
    list(searcher.search(region, targets, np.array([spare])))  # It loads the compiled loops.

    ours, theirs, open_rows, unproven = 0.0, 0.0, 0, 0
    for row in chosen:
        started = process_time()
        *_, found = searcher.search(region, targets, np.array([row]))
        ours += process_time() - started
        open_rows += STATUSES[found.status[0]] != Status.DECIDED
        if level := int(found.proven[0]):
            status, seconds, point = solve(layers, region.box(row, level), targets[row], limit)
            theirs, unproven = theirs + seconds, unproven + (status != "infeasible")
            if point is not None and model.predict(point[None])[0] != targets[row]:
                raise SystemExit(f"{kind}, {table}: SCIP refutes row {row} at level {level}.")
    line = {"Model": kind, "Inputs": cells.shape[1], "Rows": len(chosen)}
    line |= {"fannet": ours, "fannet open": open_rows, "SCIP": theirs, "SCIP open": unproven}
    return line | {"Ratio": theirs / ours}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("kinds", nargs="*", metavar="KIND", help=", ".join(KINDS))
    parser.add_argument("--tables", nargs="+", choices=pipelines.TABLES, default=["pima", "wdbc"])
    parser.add_argument("--rows", type=int, default=4)
    parser.add_argument("--limit", type=float, default=5, metavar="SECONDS", help="for each row")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.getLogger("fannet").setLevel(logging.ERROR)
    lines = [
        compare(kind, table, arguments.rows, arguments.limit)
        for kind in arguments.kinds or KINDS
        for table in arguments.tables
    ]
    tables.show(pd.DataFrame(lines))


if __name__ == "__main__":
    main()
