"""A small builder of ONNX graphs, for the fitted objects that fannet exports itself."""

import itertools
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import TensorProto, helper, numpy_helper

from fannet.model.importers.graph.rounding import REARRANGED

OPSETS = {"": 18, "ai.onnx.ml": 2}
_IR_VERSION = 8  # The one that came with opset 18.


class Writer:
    """Collects nodes. A tensor is its name, and is float32 [rows, entries] between steps.

    A step that could lose digits goes `wide`, works in float64, and comes back with `narrow`.
    """

    def __init__(self, prefix: str = "own") -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.stored: list[onnx.TensorProto] = []
        self._names = (f"{prefix}_{number}" for number in itertools.count())

    def add(self, operator: str, *inputs: str | ArrayLike, **settings: Any) -> str:
        """One node. An input that is no name is a constant, in the type that numpy gives it."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        output = next(self._names)
        self.nodes.append(helper.make_node(operator, names, [output], output, **settings))
        return output

    def wide(self, x: str) -> str:
        return self.add("Cast", x, to=TensorProto.DOUBLE)

    def narrow(self, x: str) -> str:
        return self.add("Cast", x, to=TensorProto.FLOAT)

    def inexact(self, x: str) -> str:
        """`x`, marked as only close to what the fitted object computes.

        The mean of one value changes nothing, but no threshold is traced back through it. So a
        later comparison allows for the rounding of `x`, and with that for the object's own result.
        """
        return self.add("Mean", x)

    def pick(self, x: str, entries: ArrayLike) -> str:
        return self.add("Gather", x, np.asarray(entries, np.int64), axis=1)

    def join(self, parts: list[str]) -> str:
        return parts[0] if len(parts) == 1 else self.add("Concat", *parts, axis=1)

    def affine(self, x: str, weight: ArrayLike, bias: ArrayLike) -> str:
        """`x @ weight + bias` in float64."""
        product = self.add("MatMul", x, np.asarray(weight, np.float64))
        return self.add("Add", product, np.asarray(bias, np.float64))

    def embed(self, model: onnx.ModelProto, inputs: list[str]) -> list[str]:
        """Copy in another graph, which reads `inputs`. Returns its outputs."""
        graph, prefix = model.graph, next(self._names)
        given = {own.name: name for own, name in zip(graph.input, inputs, strict=True)}

        def renamed(name: str) -> str:
            return name and given.get(name, f"{prefix}_{name}")

        for stored in graph.initializer:
            stored.name = renamed(stored.name)
        for node in graph.node:
            node.name = f"{prefix}_{node.name}"
            for ends in (node.input, node.output):
                ends[:] = map(renamed, list(ends))
        self.stored += graph.initializer
        self.nodes += graph.node
        return [renamed(output.name) for output in graph.output]

    def model(
        self, inputs: list[onnx.ValueInfoProto], outputs: dict[str, tuple[str, Any, list[int]]]
    ) -> onnx.ModelProto:
        """`outputs` has, for each output's name, its tensor, its type and the shape of a row."""
        ends = [helper.make_node("Identity", [own[0]], [name]) for name, own in outputs.items()]
        declared = [
            helper.make_tensor_value_info(name, kind, [None, *shape])
            for name, (_, kind, shape) in outputs.items()
        ]
        opsets = dict(OPSETS)
        if any(node.op_type == "TreeEnsembleRegressor" for node in self.nodes):
            opsets["ai.onnx.ml"] = 3  # The first with float64 thresholds.
        return helper.make_model(
            helper.make_graph([*self.nodes, *ends], "estimator", inputs, declared, self.stored),
            opset_imports=[helper.make_opsetid(*opset) for opset in opsets.items()],
            ir_version=_IR_VERSION,
            producer_name="fannet",
        )

    def _constant(self, values: ArrayLike) -> str:
        self.stored.append(numpy_helper.from_array(np.asarray(values), next(self._names)))
        return self.stored[-1].name


def mark_rearranged(model: onnx.ModelProto) -> None:
    """If an export has float64 steps, have their allowances cover the object's own formulas."""
    if any(stored.data_type == TensorProto.DOUBLE for stored in model.graph.initializer):
        model.metadata_props.add(key=REARRANGED, value="1")
