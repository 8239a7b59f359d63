"""Puts an outside scaler in front of a model, so that every family reads it as a first step.

It runs as a user's own preprocessing does: in float64, and then cast to the model's type.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from fannet.data.scaler import Scaler
from fannet.errors import InputError
from fannet.model.blackbox.imputers import CompleteRows
from fannet.model.loading import load_model
from fannet.model.model import Model

_MARK = "outside_scaler/"


def with_scaler(model: Model, scaler: Scaler) -> Model:
    """`scaler` has an entry for each column."""
    if isinstance(model.scorer, CompleteRows):
        raise InputError("--scaler cannot go before this imputer. Add it to the pipeline.")
    given = model.threshold and model.threshold.source.startswith("given by you")
    threshold = model.threshold.value if model.threshold and given else None
    joined = _pipeline(model, scaler) if model.original else _graph(model, scaler)
    scaled = load_model(joined, threshold=threshold, classes=model.classes)
    columns = zip(scaled.columns, model.columns, strict=True)
    return replace(
        scaled,
        name=model.name,
        files=model.files,
        named_classes=model.named_classes,
        columns=tuple(replace(new, name=old.name) for new, old in columns),
        sha256=model.digests | scaler.digests,
    )


def without_scaler(model: onnx.ModelProto) -> onnx.ModelProto:
    """A graph that `with_scaler` made, as its user deploys it. Any other comes back as it is."""
    bare = onnx.ModelProto()
    bare.CopyFrom(model)
    graph = bare.graph
    casts = {node.name: node for node in graph.node if node.op_type == "Cast"}
    for declared in graph.input:
        if cast := casts.get(declared.name + "/cast"):
            declared.name, declared.type.tensor_type.elem_type = cast.output[0], cast.attribute[0].i
    for parts in (graph.node, graph.initializer):
        for part in [part for part in parts if part.name.startswith(_MARK)]:
            parts.remove(part)
    return bare


def _graph(model: Model, scaler: Scaler) -> onnx.ModelProto:
    joined = onnx.load_model_from_string(model.onnx_bytes)
    graph, feeds = joined.graph, {feed.name: feed for feed in model.runtime.feeds}
    for declared in graph.input:
        feed = feeds.get(declared.name)
        if feed is None or all(model.columns[j].kind != "real" for j in feed.columns):
            continue
        raw, kind = _MARK + feed.name, declared.type.tensor_type
        for part, numbers in {"mean": scaler.mean, "scale": scaler.scale}.items():
            own = numbers[feed.columns].reshape(feed.shape[1:] or (-1,))
            graph.initializer.append(numpy_helper.from_array(own, f"{raw}/{part}"))
        steps = [
            helper.make_node("Sub", [raw, f"{raw}/mean"], [f"{raw}/a"], f"{raw}/sub"),
            helper.make_node("Div", [f"{raw}/a", f"{raw}/scale"], [f"{raw}/b"], f"{raw}/div"),
            helper.make_node("Cast", [f"{raw}/b"], [feed.name], f"{raw}/cast", to=kind.elem_type),
        ]
        for step in reversed(steps):
            graph.node.insert(0, step)
        declared.name, kind.elem_type = raw, TensorProto.DOUBLE
    joined.ir_version = max(joined.ir_version, 4)  # before that, constants had to be inputs too
    standard = [opset for opset in joined.opset_import if opset.domain in ("", "ai.onnx")]
    if not standard:
        joined.opset_import.append(helper.make_opsetid("", 13))
    elif all(node.domain == "ai.onnx.ml" or node.name.startswith(_MARK) for node in graph.node):
        standard[0].version = max(standard[0].version, 13)  # some exporters state opset 1
    return joined


def _pipeline(model: Model, scaler: Scaler) -> Any:
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    assert model.original
    if any(column.kind == "category" for column in model.columns):
        raise InputError(
            f"{model.name}: encodes categories, so --scaler cannot go in front of it. Put the "
            "scaler in its ColumnTransformer."
        )
    step = StandardScaler()
    step.mean_, step.scale_, step.var_ = scaler.mean, scaler.scale, scaler.scale**2
    step.n_features_in_ = len(scaler.mean)
    if all(names := [column.name for column in model.columns]):
        step.feature_names_in_ = np.array(names, dtype=object)
        step.set_output(transform="pandas")
    return make_pipeline(step, model.original.estimator)
