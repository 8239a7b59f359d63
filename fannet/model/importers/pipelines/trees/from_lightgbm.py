"""LightGBM's trees, from its text model, which ends at the best iteration as `predict` does."""

from typing import Any

import numpy as np

from fannet.model.importers.pipelines.trees.grown import Tree, TreeClassifier, unsupported

_ZERO = float(np.float32(1e-35))
"""The size up to which LightGBM counts a value as 0."""

_CATEGORICAL, _DEFAULT_LEFT, _ZERO_IS_MISSING, _NAN_IS_MISSING = 1, 2, 4, 8
"""The bits of a split's `decision_type`."""


def read(estimator: Any) -> TreeClassifier:
    booster = estimator.booster_
    text = booster.model_to_string().partition("\nend of trees")[0]
    header, *saved = map(_fields, text.split("\nTree="))
    objective, outputs = header.get("objective", "custom"), int(header["num_class"])
    if objective != "binary sigmoid:1" and not (
        objective.startswith("multiclass ") and outputs > 2
    ):
        raise unsupported(estimator, f"the objective {objective!r}", "Use the default objective.")
    if any(tree.get("is_linear") == "1" for tree in saved):
        raise unsupported(estimator, "linear_tree=True", "Use constant leaves.")

    labels = booster.pandas_categorical or []
    columns = sorted(booster.params.get("categorical_column", [])) if labels else []
    if len(columns) != len(labels):
        raise unsupported(
            estimator,
            "pandas categories that are ordered, or not its categorical features",
            "Give such columns as numbers, or leave categorical_feature at 'auto'.",
        )
    rounds = len(saved) // outputs
    return TreeClassifier(
        trees=[_tree(tree, place % outputs) for place, tree in enumerate(saved)],
        base=np.zeros(outputs),
        link="logits",
        logit_factor=1 / rounds if "average_output" in header else 1.0,
        categories=dict(zip(columns, labels, strict=True)),
        wants_categorical=True,
        dense_zero=_ZERO,
        width=int(header["max_feature_idx"]) + 1,
    )


def _fields(block: str) -> dict[str, str]:
    return {key: value for key, _, value in (line.partition("=") for line in block.split("\n"))}


def _tree(saved: dict[str, str], output: int) -> Tree:
    """The splits come first, and then the leaves, which are saved as negative children."""

    def column(name: str, kind: type = np.int64) -> Any:
        return np.array(saved.get(name, "").split(), kind)

    def padded(values: Any, at_leaves: int = 0) -> Any:
        return np.append(values, np.full(len(leaves), at_leaves, values.dtype))

    def children(name: str) -> Any:
        child = column(name)
        return padded(np.where(child < 0, len(kinds) + ~child, child), -1)

    kinds, leaves = column("decision_type"), column("leaf_value", float)
    threshold, categorical = column("threshold", float), kinds & _CATEGORICAL > 0
    # A split that met no missing value in training takes NaN as 0.
    has_default = kinds & (_ZERO_IS_MISSING | _NAN_IS_MISSING) > 0
    missing_left = np.where(has_default, kinds & _DEFAULT_LEFT > 0, threshold >= 0) & ~categorical
    zeros = np.flatnonzero((kinds & _ZERO_IS_MISSING > 0) & ~categorical)
    tree = Tree(
        feature=padded(column("split_feature")),
        threshold=padded(threshold),
        left=children("left_child"),
        right=children("right_child"),
        missing_left=padded(missing_left),
        values=np.append(np.zeros(len(kinds)), leaves)[:, None],
        output=output,
        zero_is_missing=dict.fromkeys(zeros.tolist(), _ZERO),
    )
    for node in np.flatnonzero(categorical).tolist():
        start, end = column("cat_boundaries")[int(threshold[node]) :][:2]
        bits = column("cat_threshold")[start:end, None] >> np.arange(32) & 1
        tree.sets[node] = np.flatnonzero(bits).tolist(), True
    return tree
