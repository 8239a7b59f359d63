"""Converters that repeat a transformer's float64 arithmetic, operation for operation.

A tree's threshold may be a training value itself, so the last bit of a scaled value counts.
"""

from typing import Any

import numpy as np
from onnx import TensorProto
from skl2onnx.common._registration import get_converter, get_shape_calculator
from skl2onnx.common.data_types import DoubleTensorType, FloatTensorType, StringTensorType
from sklearn.decomposition import PCA, IncrementalPCA, TruncatedSVD
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import (
    MaxAbsScaler,
    MinMaxScaler,
    PolynomialFeatures,
    PowerTransformer,
    RobustScaler,
    SplineTransformer,
    StandardScaler,
)

from fannet.model.importers.pipelines import thresholds
from fannet.model.importers.pipelines.column_functions import ColumnFunction
from fannet.model.importers.pipelines.converters import Nodes, Selection, Stepwise, convert, written
from fannet.model.importers.pipelines.writer import Writer

SCALERS = (StandardScaler, RobustScaler, MinMaxScaler, MaxAbsScaler)
_ROUNDED = (
    ColumnFunction, IncrementalPCA, PCA, PolynomialFeatures, PowerTransformer, SplineTransformer,
    TruncatedSVD,
)  # fmt: skip


def _arithmetic(scaler: Any) -> list[tuple[str, Any]]:
    """The operators of `transform`, each with its constant, or None if it is skipped."""
    scaler = getattr(scaler, "stands_for_", scaler)
    if isinstance(scaler, StandardScaler):
        return [("Sub", scaler.mean_ if scaler.with_mean else None), ("Div", scaler.scale_)]
    if isinstance(scaler, RobustScaler):
        return [("Sub", scaler.center_), ("Div", scaler.scale_)]
    if isinstance(scaler, MinMaxScaler):
        steps, (low, high) = [("Mul", scaler.scale_), ("Add", scaler.min_)], scaler.feature_range
    else:
        steps, (low, high) = [("Div", scaler.scale_)], (-1, 1)
    return [*steps, ("Max", low), ("Min", high)] if getattr(scaler, "clip", False) else steps


def _widened(nodes: Nodes) -> str:
    return nodes.add("Cast", [nodes.joined], to=TensorProto.DOUBLE)


def _convert_scaler(scope: Any, operator: Any, container: Any) -> None:
    nodes = Nodes(scope, operator, container)
    values = _widened(nodes)
    for kind, constant in _arithmetic(operator.raw_operator):
        if constant is not None:
            values = nodes.add(kind, [values, nodes.constant(np.array(constant, np.float64))])
    nodes.add("Identity", [values], operator.output_full_names[0])


def _convert_selection(scope: Any, operator: Any, container: Any) -> None:
    nodes = Nodes(scope, operator, container)
    kept = nodes.columns(operator.raw_operator.columns)
    nodes.add("Cast", [kept], operator.output_full_names[0], to=TensorProto.DOUBLE)


def _on_text(operator: Any) -> bool:
    return isinstance(operator.inputs[0].type, StringTensorType)


def _convert_imputer(scope: Any, operator: Any, container: Any) -> None:
    if _on_text(operator):
        get_converter(operator.type)(scope, operator, container)
        return
    nodes, imputer = Nodes(scope, operator, container), operator.raw_operator
    values = _widened(nodes)
    fills = np.asarray(imputer.transform(np.full((1, imputer.n_features_in_), np.nan)), np.float64)
    sides = [nodes.add("IsNaN", [values]), nodes.constant(fills), values]
    nodes.add("Where", sides, operator.output_full_names[0])


def _shape(operator: Any) -> None:
    if _on_text(operator):
        get_shape_calculator(operator.type)(operator)
        return
    step = getattr(operator.raw_operator, "stands_for_", operator.raw_operator)
    width = len(step.columns) if isinstance(step, Selection) else step.n_features_in_
    operator.outputs[0].type = DoubleTensorType([None, width])


def _write_stepwise(writer: Writer, held: Stepwise, x: str) -> str:
    return thresholds.WRITERS[type(held.step).__name__](writer, held.step, writer.wide(x))


def _write_rounded(writer: Writer, step: Any, x: str) -> str:
    """A step whose last bits cannot be repeated, by its float32 graph."""
    width = step.width if isinstance(step, ColumnFunction) else step.n_features_in_
    model = convert([step], [("input", FloatTensorType([None, width]))])
    return writer.wide(writer.inexact(writer.embed(model, [writer.narrow(x)])[0]))


def _named_shape(operator: Any) -> None:
    width = len(operator.raw_operator.get_feature_names_out())
    operator.outputs[0].type = DoubleTensorType([None, width])


CONVERTERS = dict.fromkeys(SCALERS, (_convert_scaler, _shape)) | {
    Selection: (_convert_selection, _shape),
    SimpleImputer: (_convert_imputer, _shape),
    Stepwise: (written(_write_stepwise), _named_shape),
    **dict.fromkeys(_ROUNDED, (written(_write_rounded), _named_shape)),
}
"""For `converters.convert`, with float64 inputs."""
