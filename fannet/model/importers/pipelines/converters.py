"""skl2onnx converters for the transformers that it lacks, or exports with other results."""

from typing import Any

from onnx import TensorProto
from skl2onnx.common.data_types import FloatTensorType
from sklearn.base import BaseEstimator
from sklearn.impute import MissingIndicator
from sklearn.preprocessing import OrdinalEncoder


class Selection(BaseEstimator):
    """A step that keeps these columns, in this order."""

    def __init__(self, columns: list[int]) -> None:
        self.columns = columns

    def get_feature_names_out(self) -> list[str]:
        return [f"x{column}" for column in self.columns]


class _Nodes:
    """Appends the nodes of one transformer."""

    def __init__(self, scope: Any, operator: Any, container: Any) -> None:
        self._scope, self._container = scope, container
        self._joined = self.add("Concat", operator.input_full_names, axis=1)

    def add(self, kind: str, inputs: list[str], output: str | None = None, **settings: Any) -> str:
        output = output or self._scope.get_unique_variable_name(kind)
        domain, version = ("ai.onnx.ml", 2) if kind == "LabelEncoder" else ("", 13)
        name = self._scope.get_unique_operator_name(kind)
        self._container.add_node(kind, inputs, output, domain, version, name, **settings)
        return output

    def columns(self, places: list[int]) -> str:
        """These columns of the transformer's input."""
        name = self._scope.get_unique_variable_name("places")
        self._container.add_initializer(name, TensorProto.INT64, [len(places)], places)
        return self.add("Gather", [self._joined, name], axis=1)


def _convert_indicators(scope: Any, operator: Any, container: Any) -> None:
    nodes = _Nodes(scope, operator, container)
    flags = nodes.add("IsNaN", [nodes.columns(operator.raw_operator.features_.tolist())])
    nodes.add("Cast", [flags], operator.output_full_names[0], to=TensorProto.FLOAT)


def _convert_selection(scope: Any, operator: Any, container: Any) -> None:
    nodes = _Nodes(scope, operator, container)
    kept = nodes.columns(operator.raw_operator.columns)
    nodes.add("Identity", [kept], operator.output_full_names[0])


def _convert_ordinals(scope: Any, operator: Any, container: Any) -> None:
    """`preprocessing` has made the categories text, and put their numbers in `codes_`."""
    encoder, nodes, results = operator.raw_operator, _Nodes(scope, operator, container), []
    lenient = encoder.handle_unknown == "use_encoded_value"
    for column, categories in enumerate(encoder.categories_):
        settings = {"default_float": float(encoder.unknown_value)} if lenient else {}
        results.append(
            nodes.add(
                "LabelEncoder",
                [nodes.columns([column])],
                None,
                keys_strings=list(categories),
                values_floats=list(map(float, encoder.codes_[column])),
                **settings,
            )
        )
    nodes.add("Concat", results, operator.output_full_names[0], axis=1)


def _shape(operator: Any) -> None:
    width = len(operator.raw_operator.get_feature_names_out())
    operator.outputs[0].type = FloatTensorType([None, width])


_CONVERTERS = {
    MissingIndicator: _convert_indicators,
    OrdinalEncoder: _convert_ordinals,
    Selection: _convert_selection,
}
CUSTOM = {
    "custom_conversion_functions": _CONVERTERS,
    "custom_shape_calculators": dict.fromkeys(_CONVERTERS, _shape),
}
"""Keywords for `skl2onnx.convert_sklearn`."""
