"""skl2onnx converters for the transformers that it lacks, or exports with other results."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from skl2onnx import convert_sklearn
from skl2onnx.common.data_types import FloatTensorType
from sklearn.base import BaseEstimator
from sklearn.impute import MissingIndicator
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import (
    OrdinalEncoder,
    PolynomialFeatures,
    PowerTransformer,
    SplineTransformer,
)

from fannet.errors import InputError
from fannet.model.importers.pipelines import column_functions, splines
from fannet.model.importers.pipelines.writer import OPSETS, Writer

_ML_VERSIONS = {"LabelEncoder": 2, "TreeEnsembleRegressor": 3}


class Selection(BaseEstimator):
    """A step that keeps these columns, in this order."""

    def __init__(self, columns: list[int]) -> None:
        self.columns = columns

    def get_feature_names_out(self) -> list[str]:
        return [f"x{column}" for column in self.columns]


class Stepwise(BaseEstimator):
    """A transformer that compares its values with thresholds, and so needs them in float64."""

    def __init__(self, step: Any) -> None:
        self.step = step

    def get_feature_names_out(self) -> Any:
        return self.step.get_feature_names_out()


class NeedsFloat64Error(InputError):
    """A threshold would be misplaced in a graph on float32 inputs."""


def _refuse_float32(scope: Any, operator: Any, container: Any) -> None:
    name = type(operator.raw_operator.step).__name__
    raise NeedsFloat64Error(f"the step {name} is not supported in this place.")


class Nodes:
    """Appends the nodes of one transformer."""

    def __init__(self, scope: Any, operator: Any, container: Any) -> None:
        self._scope, self._container = scope, container
        self.joined = self.add("Concat", operator.input_full_names, axis=1)

    def add(self, kind: str, inputs: list[str], output: str | None = None, **settings: Any) -> str:
        output = output or self._scope.get_unique_variable_name(kind)
        domain, version = ("ai.onnx.ml", _ML_VERSIONS[kind]) if kind in _ML_VERSIONS else ("", 13)
        name = self._scope.get_unique_operator_name(kind)
        self._container.add_node(kind, inputs, output, domain, version, name, **settings)
        return output

    def constant(self, values: NDArray[Any]) -> str:
        name = self._scope.get_unique_variable_name("constant")
        kind = helper.np_dtype_to_tensor_dtype(values.dtype)
        self._container.add_initializer(name, kind, list(values.shape), values.ravel().tolist())
        return name

    def columns(self, places: list[int]) -> str:
        """These columns of the transformer's input."""
        name = self._scope.get_unique_variable_name("places")
        self._container.add_initializer(name, TensorProto.INT64, [len(places)], places)
        return self.add("Gather", [self.joined, name], axis=1)


def _convert_indicators(scope: Any, operator: Any, container: Any) -> None:
    nodes = Nodes(scope, operator, container)
    flags = nodes.add("IsNaN", [nodes.columns(operator.raw_operator.features_.tolist())])
    nodes.add("Cast", [flags], operator.output_full_names[0], to=TensorProto.FLOAT)


def _convert_selection(scope: Any, operator: Any, container: Any) -> None:
    nodes = Nodes(scope, operator, container)
    kept = nodes.columns(operator.raw_operator.columns)
    nodes.add("Identity", [kept], operator.output_full_names[0])


def _convert_ordinals(scope: Any, operator: Any, container: Any) -> None:
    """`preprocessing` has made the categories text, and put their numbers in `codes_`."""
    encoder, nodes, results = operator.raw_operator, Nodes(scope, operator, container), []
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


def written(write: Callable[[Writer, Any, str], str]) -> Callable[[Any, Any, Any], None]:
    """The converter for a transformer whose nodes `write` gives to a `Writer`."""

    def convert(scope: Any, operator: Any, container: Any) -> None:
        writer = Writer(scope.get_unique_variable_name("written"))
        result = write(writer, operator.raw_operator, writer.join(operator.input_full_names))
        writer.nodes.append(helper.make_node("Identity", [result], operator.output_full_names[:1]))
        for stored in writer.stored:
            values = numpy_helper.to_array(stored).ravel()
            container.add_initializer(stored.name, stored.data_type, list(stored.dims), values)
        for node in writer.nodes:
            settings = {own.name: helper.get_attribute_value(own) for own in node.attribute}
            name = scope.get_unique_operator_name(node.op_type)
            version = _ML_VERSIONS.get(node.op_type, OPSETS[node.domain])
            ends = list(node.input), list(node.output)
            container.add_node(node.op_type, *ends, node.domain, version, name, **settings)
            container.nodes[-1].doc_string = node.doc_string

    return convert


def _shape(operator: Any) -> None:
    width = len(operator.raw_operator.get_feature_names_out())
    operator.outputs[0].type = FloatTensorType([None, width])


_CONVERTERS = {
    MissingIndicator: _convert_indicators,
    OrdinalEncoder: _convert_ordinals,
    Selection: _convert_selection,
    Stepwise: _refuse_float32,
    SplineTransformer: written(splines.write_splines),
    column_functions.ColumnFunction: written(column_functions.write_function),
    PolynomialFeatures: written(column_functions.write_polynomial),
    PowerTransformer: written(column_functions.write_power),
}


def convert(
    steps: list[Any],
    inputs: list[Any],
    method: str | None = None,
    replaced: Mapping[type, tuple[Any, Any]] = {},
) -> onnx.ModelProto:
    """Export prepared steps. Given a `method`, the last is a classifier, and shows those scores.

    `replaced` has other converters and shape calculators for some kinds of step.
    """
    custom = {kind: (converter, _shape) for kind, converter in _CONVERTERS.items()} | dict(replaced)
    raw = {"raw_scores": True} if method == "decision_function" else {}
    try:
        with warnings.catch_warnings(action="ignore"):
            return convert_sklearn(
                Pipeline([(f"step{n}", step) for n, step in enumerate(steps)]),
                "estimator",
                inputs,
                target_opset=OPSETS | {"ai.onnx.ml": max(_ML_VERSIONS.values())}
                if replaced
                else OPSETS,
                options={id(steps[-1]): {"zipmap": False, **raw}} if method else None,
                custom_conversion_functions={kind: own for kind, (own, _) in custom.items()},
                custom_shape_calculators={kind: own for kind, (_, own) in custom.items()},
            )
    except InputError:
        raise
    except Exception as error:  # The converters raise errors of every kind.
        reason = str(error).strip().partition("\n")[0][:300].rstrip(".")
        raise InputError(f"skl2onnx cannot export it: {reason}.") from error
