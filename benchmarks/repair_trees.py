"""`rebalance` on boosted trees at ±10%, against retraining on noisy copies and a GROOT forest.

    python -m benchmarks.repair_trees [SPLITS]

Pima and heart failure are read from the folder `clinical` of FANNET_REFERENCE_DIR. GROOT (Vos and
Verwer, 2021) is left out unless it is installed: `pip install --no-deps groot-trees`.
"""

import argparse
import logging
import sys
import time
from collections.abc import Iterator
from importlib.util import find_spec
from itertools import product
from typing import Any

import numpy as np
import onnx
import pandas as pd
from onnx import helper
from sklearn.datasets import load_breast_cancer, make_classification
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import train_test_split

import fannet
from benchmarks import tables
from benchmarks.repair import NOISE, read
from fannet.experiments.harness import Mean, class_curves
from fannet.importers.loading import load_model

SHARE = 0.1  # of each value, as in NOISE
MOST_LOSS = 0.02  # of balanced accuracy
CUTS = (0.45, 0.5, 0.55)
NO_REPAIR, DEFAULTS, REBALANCE = "No repair", "`rebalance`", "`rebalance --recall-allowance 0.1`"

Setting = tuple[Any, ...]
"""A method's name, and then what it was run with."""


def boosted(rows: pd.DataFrame, depth: int = 3) -> Any:
    model = HistGradientBoostingClassifier(
        max_depth=depth, class_weight="balanced", early_stopping=False
    )
    return model.fit(rows.iloc[:, :-1], rows.iloc[:, -1])


def noisy_copies(rows: pd.DataFrame, seed: int) -> Iterator[tuple[Setting, Any]]:
    """The rows and four copies, with uniform noise of the stated size or of more."""
    random, copies = np.random.default_rng(seed), pd.concat([rows] * 4)
    for size, depth in product((1, 2, 3), (1, 3)):
        cells = copies.iloc[:, :-1]
        moved = cells * (1 + size * random.uniform(-SHARE, SHARE, cells.shape))
        moved[rows.columns[-1]] = copies.iloc[:, -1].to_numpy()
        yield ("Noisy copies", size, depth), boosted(pd.concat([rows, moved]), depth)


def groot_forests(rows: pd.DataFrame, seed: int) -> Iterator[tuple[Setting, Any]]:
    """On balanced rows. GROOT's noise is absolute, so it is given their logarithms."""
    sys.modules.setdefault("numpy.lib.function_base", np)  # where numpy 1 had `iterable`
    from groot.model import GrootRandomForestClassifier

    labels = rows.iloc[:, -1]
    rows = rows.groupby(labels).sample(labels.value_counts().max(), replace=True, random_state=seed)
    logs = np.log(rows.iloc[:, :-1].to_numpy(float).clip(1e-9))
    for size, depth in product((0.5, 1, 1.5), (3, 8)):
        reach = (-np.log(1 - size * SHARE), np.log(1 + size * SHARE))
        forest = GrootRandomForestClassifier(
            50, depth, min_samples_leaf=5, attack_model=[reach] * logs.shape[1], random_state=seed
        ).fit(logs, rows.iloc[:, -1])
        yield ("GROOT", size, depth), groot_as_onnx(forest, logs.shape[1])


def groot_as_onnx(forest: Any, width: int) -> onnx.ModelProto:
    """It gives the second class's probability, from the values and not from their logarithms."""
    nodes, leaves = [], []
    for number, tree in enumerate(forest.estimators_):
        order = [tree.root_]
        for place, node in enumerate(order):
            if node.is_leaf():
                nodes.append((number, place, 0, "LEAF", 0.0, 0, 0))
                leaves.append((number, place, 0, float(node.value[1]) / len(forest.estimators_)))
                continue
            cut, left = float(np.exp(node.threshold)), len(order)
            nodes.append((number, place, int(node.feature), "BRANCH_LEQ", cut, left, left + 1))
            order += [node.left_child, node.right_child]
    of_nodes = "treeids nodeids featureids modes values truenodeids falsenodeids"
    names = [f"nodes_{name}" for name in of_nodes.split()]
    names += [f"target_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    lists = dict(zip(names, [*zip(*nodes, strict=True), *zip(*leaves, strict=True)], strict=True))
    trees = helper.make_node(
        "TreeEnsembleRegressor", ["x"], ["risk"], domain="ai.onnx.ml", n_targets=1, **lists
    )
    x, risk = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [None, size])
        for name, size in (("x", width), ("risk", 1))
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 3)]
    graph = helper.make_graph([trees], "groot", [x], [risk])
    return helper.make_model(graph, opset_imports=opsets, ir_version=8)


def noise_for(model: Any, rows: pd.DataFrame) -> dict[str, Any]:
    """Every input that the trees test is taken as measured."""
    columns = load_model(model, sample=rows.iloc[:, :-1], threshold=0.5).columns
    used = [name for name, own in zip(rows.columns[:-1], columns, strict=True) if own.used]
    return NOISE | {"features": used}


def judge(model: Any, test: pd.DataFrame, **options: Any) -> tuple[float, float]:
    """The weakest class's certified accuracy, and the balanced accuracy."""
    result = fannet.certify(model, test, **noise_for(model, test), **options)
    labels, right = result.study.labels, result.study.correct
    recall = np.bincount(labels, right) / np.bincount(labels)
    return class_curves(result)[:, -1].min(), recall.mean()


def split(table: pd.DataFrame, seed: int) -> list[pd.DataFrame]:
    return train_test_split(table, test_size=0.3, stratify=table.iloc[:, -1], random_state=seed)


def own_figures(table: pd.DataFrame, seed: int) -> dict[Setting, tuple[float, float]]:
    train, test = split(table, seed)
    model = boosted(train)
    figures: dict[Setting, tuple[float, float]] = {(NO_REPAIR,): judge(model, test)}
    for name, options in ((DEFAULTS, {}), (REBALANCE, {"recall_allowance": 0.1})):
        repair = fannet.rebalance(model, train, seed=seed, **options, **noise_for(model, train))
        figures[name,] = judge(repair.model, test)
    return figures


def rival_figures(table: pd.DataFrame, seed: int) -> dict[Setting, tuple[float, float]]:
    train, test = split(table, seed)
    rivals = [*noisy_copies(train, seed), *(groot_forests(train, seed) if has_groot() else ())]
    return {
        (*setting, cut): judge(model, test, threshold=cut)
        for (setting, model), cut in product(rivals, CUTS)
    }


def has_groot() -> bool:
    return find_spec("groot") is not None


def cells_of(splits: list[dict[Setting, tuple[float, float]]]) -> dict[str, str]:
    """Each method at its best setting within `MOST_LOSS`, or at its most accurate if none is."""
    figures = {key: np.array([own[key] for own in splits]).T for key in splits[0]}
    least = figures[NO_REPAIR,][1].mean() - MOST_LOSS

    def merit(key: Setting) -> tuple[float, float]:
        weakest, accuracy = figures[key].mean(axis=1)
        return min(accuracy, least), weakest

    cells, rivals = {}, []
    for method in sorted({key[0] for key in figures}, key=[key[0] for key in figures].index):
        weakest, accuracy = figures[max((key for key in figures if key[0] == method), key=merit)]
        cells[method] = f"{Mean.of(weakest).text()} ({100 * accuracy.mean():.1f})"
        rivals += [] if method in (DEFAULTS, REBALANCE) else [weakest]
    for method in (DEFAULTS, REBALANCE):
        cells[method] = cells.pop(method)
    lead = figures[REBALANCE,][0] - max(rivals, key=np.mean)
    return cells | {"Its lead over the best rival": Mean.of(lead).text()}


def large_repair() -> float:
    """The CPU seconds to repair 100 trees of up to 31 leaves on 20,000 rows of 20 inputs."""
    cells, labels = make_classification(20_000, n_informative=10, flip_y=0.1, random_state=0)
    rows = pd.DataFrame(np.exp(cells / 4)).add_prefix("x").assign(label=labels)
    model = HistGradientBoostingClassifier(early_stopping=False).fit(rows.iloc[:, :-1], labels)
    start = time.process_time()
    fannet.rebalance(model, rows, **NOISE)
    return time.process_time() - start


def all_tables() -> dict[str, pd.DataFrame]:
    return {
        "Breast cancer": load_breast_cancer(as_frame=True).frame,
        "Pima": read("pima.csv"),
        "Heart failure": read("heart_failure.csv"),
        "Heart failure, with follow-up": read("heart_failure.csv", follow_up=True),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("splits", nargs="?", type=int, default=10)
    given = parser.parse_args()
    logging.disable(logging.WARNING)
    columns = {
        title: cells_of(
            [own_figures(rows, k) | rival_figures(rows, k) for k in range(given.splits)]
        )
        for title, rows in all_tables().items()
    }
    table = pd.DataFrame(columns).reset_index(names="Method")
    tables.show(table)
    print(f"\n100 trees on 20,000 rows take {large_repair():.0f} CPU seconds.")


if __name__ == "__main__":
    main()
