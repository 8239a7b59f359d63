"""XGBoost's trees, from its JSON model. It compares with `<`, and does everything in float32."""

import json
from typing import Any

import numpy as np

from fannet.model.importers.pipelines.trees.grown import Tree, TreeClassifier, unsupported


def read(estimator: Any) -> TreeClassifier:
    booster = estimator.get_booster()
    learner = json.loads(booster.save_raw("json"))["learner"]
    settings, objective = learner["learner_model_param"], learner["objective"]["name"]
    if (kind := learner["gradient_booster"]["name"]) != "gbtree":
        raise unsupported(estimator, f"booster={kind!r}", "Use booster='gbtree'.")
    classes = int(settings["num_class"])
    several = classes > 2 and objective in ("multi:softprob", "multi:softmax")
    if not (several or objective == "binary:logistic") or int(settings.get("num_target", 1)) > 1:
        raise unsupported(
            estimator,
            f"the objective {objective} and these labels",
            "Use the default objective, with one label for each row.",
        )

    base = np.array(json.loads(settings["base_score"]), np.float32).ravel()
    if not several:
        base = -np.log(1 / base - 1)
    model = learner["gradient_booster"]["model"]
    kept = len(model["trees"])
    if (best := learner["attributes"].get("best_iteration")) is not None:
        kept = model["iteration_indptr"][int(best) + 1]
    if any(int(tree["tree_param"]["size_leaf_vector"]) > 1 for tree in model["trees"]):
        raise unsupported(estimator, "vector leaves", "Use multi_strategy='one_output_per_tree'.")

    categories = {}
    if model.get("cats", {}).get("enc"):
        labels = booster.get_categories(export_to_arrow=True).to_arrow()
        categories = {j: own.to_pylist() for j, (_, own) in enumerate(labels) if own is not None}
    return TreeClassifier(
        trees=list(map(_tree, model["trees"][:kept], model["tree_info"])),
        base=np.zeros(max(classes, 1)) + base,
        link="logits",
        in_float32=True,
        categories=categories,
        takes_unknown=False,
        wants_categorical=True,
        absent_is_missing=True,
        width=int(settings["num_feature"]),
    )


def _tree(saved: dict[str, Any], output: int) -> Tree:
    """A leaf keeps its value where a split keeps its threshold."""
    numbers = np.array(saved["split_conditions"], np.float32)
    sets = zip(
        *(saved[f"categories_{part}"] for part in ("nodes", "segments", "sizes")), strict=True
    )
    return Tree(
        feature=np.array(saved["split_indices"]),
        threshold=np.nextafter(numbers, -np.inf).astype(np.float64),
        left=np.array(saved["left_children"]),
        right=np.array(saved["right_children"]),
        missing_left=np.array(saved["default_left"], bool),
        values=numbers.astype(np.float64)[:, None],
        output=output,
        sets={node: (saved["categories"][at : at + size], False) for node, at, size in sets},
    )
