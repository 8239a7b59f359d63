"""Text columns and blanks in a training table: as numbers, and as a model's first steps.

A column of words becomes one 0/1 feature for each word. A blank or an unknown word sets none.
"""

import json
import math
from collections.abc import Sequence

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from fannet.arrays import Floats
from fannet.data.labelled import Labelled

_ML = "ai.onnx.ml"


def fills_of(cells: Floats) -> Floats:
    """The median of each column, or 0 if it is empty."""
    present = (column[~np.isnan(column)] for column in cells.T)
    return np.array([np.median(values) if len(values) else 0.0 for values in present])


def with_encoders(
    model: onnx.ModelProto, data: Labelled, features: Sequence[int], fills: Floats
) -> onnx.ModelProto:
    """Make `model`, which reads the `features` of `data` from `input`, read the table's columns.

    `fills` [features] take the place of blanks, if the table has any.
    """
    words = [data.words[k] for k in features]
    nodes, source = [], "input"
    if any(word is not None for word in words):
        nodes, source = _column_inputs(model, data, features), "features"
    if np.isnan(data.cells[:, features]).any():
        settings = {"imputed_value_floats": fills.tolist(), "replaced_value_float": math.nan}
        nodes.append(helper.make_node("Imputer", [source], ["imputed"], domain=_ML, **settings))
        source = "imputed"
    if nodes:
        model.graph.node[0].input[0] = source
        model.opset_import.append(helper.make_opsetid(_ML, 2))
    for node in reversed(nodes):
        model.graph.node.insert(0, node)
    return model


def _column_inputs(
    model: onnx.ModelProto, data: Labelled, features: Sequence[int]
) -> list[onnx.NodeProto]:
    """Give `model` an input for each column. Returns the nodes that make `features` of them."""
    graph, nodes, parts = model.graph, [], []
    columns = {data.columns[k]: data.words[k] is not None for k in features}
    del graph.input[:]
    for column, text in columns.items():
        kind = TensorProto.STRING if text else TensorProto.FLOAT
        graph.input.append(helper.make_tensor_value_info(f"column{column}", kind, ["N", 1]))
    graph.initializer.append(numpy_helper.from_array(np.array([-1, 1], np.int64), "one_column"))
    for k in features:
        given = f"column{data.columns[k]}"
        if (word := data.words[k]) is None:
            parts.append(given)
            continue
        parts.append(f"feature{k}")
        nodes += [
            helper.make_node("OneHotEncoder", [given], [f"is{k}"], domain=_ML, cats_strings=[word]),
            helper.make_node("Reshape", [f"is{k}", "one_column"], [parts[-1]]),
        ]
    names = json.dumps([data.table.names[column] for column in columns])
    stated = {entry.key: entry.value for entry in model.metadata_props}
    helper.set_model_props(model, stated | {"feature_names": names})
    return [*nodes, helper.make_node("Concat", parts, ["features"], axis=1)]
