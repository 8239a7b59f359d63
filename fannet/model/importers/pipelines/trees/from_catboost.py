"""CatBoost's trees, from its JSON model. It compares in float32, and adds in float64."""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from fannet.model.importers.pipelines.trees.grown import (
    Tree,
    TreeClassifier,
    through_float32,
    unsupported,
)

Saved = dict[str, Any]


def read(estimator: Any) -> TreeClassifier:
    width = len(estimator.feature_names_)
    others = ("cat", "text", "embedding")
    if any(getattr(estimator, f"get_{kind}_feature_indices")() for kind in others):
        raise unsupported(
            estimator,
            "its own categorical, text or embedding features, which it hashes",
            "Put a OneHotEncoder or an OrdinalEncoder before it.",
        )
    if estimator.get_probability_threshold() != 0.5:
        raise unsupported(
            estimator,
            "set_probability_threshold",
            "Leave it at 0.5, and give fannet the threshold.",
        )
    with tempfile.TemporaryDirectory() as folder:  # CatBoost gives its JSON only as a file.
        path = Path(folder) / "model.json"
        estimator.save_model(str(path), format="json")
        saved = json.loads(path.read_bytes())
    scale, base = saved["scale_and_bias"]
    loss = saved["model_info"].get("params", {}).get("loss_function", {}).get("type")
    if loss not in ("Logloss", "CrossEntropy", "MultiClass"):
        raise unsupported(estimator, f"the loss {loss}", "Use Logloss or MultiClass.")

    outputs = len(estimator.classes_) if loss == "MultiClass" else 1
    features = saved["features_info"]["float_features"]
    columns = np.array([feature["flat_feature_index"] for feature in features])
    nan_left = np.array([feature["nan_value_treatment"] != "AsTrue" for feature in features])
    layouts = [_oblivious(tree, outputs) for tree in saved.get("oblivious_trees", [])]
    layouts += [_nested(tree, outputs) for tree in saved.get("trees", [])]
    # Two classes with a score each have the difference of the scores as their logit.
    to_outputs = np.array([[-1.0], [1.0]]) if outputs == 2 else np.eye(outputs)
    trees = [
        Tree(
            feature=columns[tested],
            threshold=through_float32(borders.astype(np.float32).astype(np.float64)),
            left=left,
            right=left + 1,
            missing_left=nan_left[tested],
            values=scale * values @ to_outputs,
        )
        for tested, borders, left, values in layouts
    ]
    base = (np.zeros(outputs) + (base or 0.0)) @ to_outputs
    return TreeClassifier(trees=trees, base=base, link="logits", width=width)


def _oblivious(saved: Saved, outputs: int) -> tuple[Any, Any, Any, Any]:
    """Each node's feature, border, left child and values. The right child follows the left.

    One split serves a whole level, and split `i` gives bit `i` of the leaf's number.
    """
    splits = (saved.get("splits") or [])[::-1]
    inner, repeats = 2 ** len(splits) - 1, 2 ** np.arange(len(splits) + 1)
    tested = np.repeat([*(split["float_feature_index"] for split in splits), 0], repeats)
    borders = np.repeat([*(split["border"] for split in splits), 0.0], repeats)
    nodes, values = np.arange(len(tested)), np.zeros((len(tested), outputs))
    values[inner:] = np.reshape(saved["leaf_values"], (-1, outputs))
    return tested, borders, np.where(nodes < inner, 2 * nodes + 1, -1), values


def _nested(root: Saved, outputs: int) -> tuple[Any, Any, Any, Any]:
    """The same, for a tree of any shape."""
    nodes, left = [root], []
    for node in nodes:
        left.append(len(nodes) if "split" in node else -1)
        if "split" in node:
            nodes += [node["left"], node["right"]]
    splits = [node.get("split", {}) for node in nodes]
    return (
        np.array([split.get("float_feature_index", 0) for split in splits]),
        np.array([split.get("border", 0.0) for split in splits]),
        np.array(left),
        np.array([np.zeros(outputs) + node.get("value", 0.0) for node in nodes]),
    )
