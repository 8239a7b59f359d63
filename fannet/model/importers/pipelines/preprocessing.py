"""Copies a pipeline's transformers into a form that skl2onnx exports faithfully.

Categories of every type become text, with empty text for a missing one. Columns are picked by
position. An imputer's missing indicators, which skl2onnx leaves out, become a step of their own.
What cannot be exported faithfully is refused. The user's own objects are never changed.
"""

import copy
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MaxAbsScaler,
    MinMaxScaler,
    OneHotEncoder,
    OrdinalEncoder,
)

from fannet.errors import InputError
from fannet.model.importers.graph.lookups import as_text
from fannet.model.importers.pipelines.column_functions import ColumnFunction
from fannet.model.importers.pipelines.converters import Selection, Stepwise
from fannet.model.importers.pipelines.supported import checked_role, flatten, is_nan


@dataclass
class Prepared:
    """originals: for each encoded column, the value that each category's text stands for.
    dropped: the columns that no transformer reads.
    """

    transformers: list[Any]
    originals: dict[int, dict[str, Any]] = field(default_factory=dict)
    dropped: set[int] = field(default_factory=set)


def prepare(transformers: list[Any]) -> Prepared:
    """`transformers` are the flattened steps before the classifier."""
    prepared = Prepared([])
    if not transformers:
        return prepared
    first, *rest = transformers
    columns = list(range(first.n_features_in_))
    if not isinstance(first, ColumnTransformer):
        prepared.transformers = _on_cells(transformers, columns, prepared)
        return prepared
    prepared.dropped = set(columns)
    parts = []
    for name, steps, picked in _column_branches(first):
        prepared.dropped -= set(picked)
        parts.append((name, _joined(_on_cells(steps, picked, prepared)), picked))
    prepared.transformers = [_changed(first, transformers_=parts), *map(exportable, rest)]
    return prepared


def unknown_value(known: list[Any]) -> Any:
    """A value of the same kind as the `known` ones, but none of them."""
    if known and not any(isinstance(value, str) for value in known):
        return max(known) + 1
    return max(map(str, known), default="") + "?"


def picked_positions(transformer: ColumnTransformer, picked: Any) -> list[int]:
    """The columns that a name, a number, a slice, a mask or a list of such picks."""
    names = getattr(transformer, "feature_names_in_", None)
    places = pd.Series(range(transformer.n_features_in_), index=names)
    keys = [picked.start, picked.stop] if isinstance(picked, slice) else np.ravel(picked).tolist()
    by_name = any(isinstance(key, str) for key in keys)
    chosen = (places.loc if by_name else places.iloc)[picked if isinstance(picked, slice) else keys]
    return chosen.tolist()


def _changed(step: Any, **attributes: Any) -> Any:
    step = copy.copy(step)
    vars(step).update(attributes)
    return step


def _joined(steps: list[Any]) -> Any:
    if not steps:
        return FunctionTransformer()
    return Pipeline([(f"step{n}", step) for n, step in enumerate(steps)])


def _branch(part: Any) -> list[Any]:
    """The steps of one of several branches that read the same values."""
    steps = flatten(part)
    for step in steps:
        if not getattr(step, "copy", True):
            raise InputError(
                f"{type(step).__name__}(copy=False) is not supported in a FeatureUnion or "
                "ColumnTransformer, where it may change what the other parts read. Use copy=True."
            )
    return steps


def _column_branches(transformer: ColumnTransformer) -> list[tuple[str, list[Any], list[int]]]:
    """The name, steps and column positions of each branch that gives any output."""
    branches = []
    for name, part, picked in transformer.transformers_:
        columns = picked_positions(transformer, picked)
        if part == "drop" or not columns:
            continue
        if len(set(columns)) < len(columns):
            raise InputError(f"the ColumnTransformer's part {name!r} lists a column twice.")
        branches.append((name, _branch(part), columns))
    return branches


def _text(value: Any) -> str:
    return "" if pd.isna(value) else as_text(value)


def _texts(values: list[Any]) -> np.ndarray:
    return np.array([*map(_text, values)], dtype=object)


def _on_cells(steps: list[Any], columns: list[int], prepared: Prepared) -> list[Any]:
    """Steps that read the table's `columns`. An encoder, and an imputer before it, work on text."""
    imputers = steps[:1] if steps and isinstance(steps[0], SimpleImputer) else []
    encoder, *rest = steps[len(imputers) :] or [None]
    if not isinstance(encoder, OneHotEncoder | OrdinalEncoder):
        return [*map(exportable, steps)]

    known = [categories.tolist() for categories in encoder.categories_]
    fills: list[Any] = [np.nan] * len(columns)
    on_text = []
    for imputer in imputers:
        if _marks_by_number(imputer):
            raise InputError(
                f"SimpleImputer(missing_values={imputer.missing_values!r}) is not supported before "
                "an encoder. Mark missing categories with NaN."
            )
        fills = _fills(imputer).tolist()
        if len(known) != len(columns):
            raise InputError(
                "SimpleImputer(add_indicator=True) is not supported before an encoder. "
                "Use strategy='constant', which makes missing cells a category."
            )
        marker, texts = _text(imputer.missing_values), _texts(fills)
        on_text.append(_changed(imputer, missing_values=marker, statistics_=texts, fill_value=None))
    for column, values, fill in zip(columns, known, fills, strict=True):
        _check_categories(encoder, values, fill)
        prepared.originals[column] = {_text(value): value for value in values}
    return [*on_text, _text_encoder(encoder, known), *map(exportable, rest)]


def _check_categories(encoder: Any, values: list[Any], fill: Any) -> None:
    """Each category needs a text of its own. A missing cell reaches the encoder as `fill`."""
    seen: dict[str, Any] = {}
    for value in values:
        text = _text(value)
        if text in seen:
            raise InputError(
                f"{type(encoder).__name__} has the categories {seen[text]!r} and {value!r}, which "
                "fannet cannot tell apart. Spell them alike, and fit it again."
            )
        seen[text] = value
    if "" in seen and not (pd.isna(seen[""]) and pd.isna(fill)) and seen[""] != fill:
        raise InputError(
            f"{type(encoder).__name__} has the category {seen['']!r}, which fannet cannot tell "
            "from a missing cell. Replace it with NaN, and fit it again."
        )


def _text_encoder(encoder: Any, known: list[list[Any]]) -> Any:
    encoder = _changed(encoder, categories_=[*map(_texts, known)], dtype=np.float64)
    if isinstance(encoder, OrdinalEncoder):
        missing = encoder.encoded_missing_value
        encoder.codes_ = [
            [missing if is_nan(value) else code for code, value in enumerate(values)]
            for values in known
        ]
    elif encoder.handle_unknown != "error":  # With no infrequent categories, the rest are alike.
        encoder.handle_unknown = "ignore"
    return encoder


def _fills(imputer: SimpleImputer) -> np.ndarray:
    if pd.isna(imputer.statistics_).any():
        raise InputError(
            "SimpleImputer has no value for a column that was empty in training. "
            "Leave that column out, or use keep_empty_features=True."
        )
    return imputer.statistics_


def exportable(step: Any) -> Any:
    """A step on numbers, as one with the same results that skl2onnx exports faithfully."""
    name = type(step).__name__
    if checked_role(step, "transformer", "selector") == "selector":
        return Selection(step.get_support(indices=True).tolist())
    if isinstance(step, OneHotEncoder | OrdinalEncoder):
        raise InputError(
            f"the step {name} is not supported in this place. Put it first, or after one "
            "SimpleImputer, in the pipeline or in a part of its opening ColumnTransformer."
        )
    if isinstance(step, ColumnTransformer):
        parts = [
            (key, _joined([Selection(columns), *map(exportable, steps)]))
            for key, steps, columns in _column_branches(step)
        ]
        return FeatureUnion(parts, transformer_weights=step.transformer_weights)
    if isinstance(step, FeatureUnion):
        branches = [
            (key, _joined([*map(exportable, _branch(part))]))
            for key, part in step.transformer_list
            if part != "drop"
        ]
        return _changed(step, transformer_list=branches)
    if isinstance(step, FunctionTransformer) and step.func is not None:
        return _column_function(step)
    if name in ("Binarizer", "KBinsDiscretizer", "QuantileTransformer") or _marks_by_number(step):
        if not hasattr(step, "n_features_in_"):
            raise InputError(f"its {name} is not fitted. Call fit first.")
        if isinstance(step, SimpleImputer):
            _fills(step)
        return Stepwise(step)
    if isinstance(step, SimpleImputer):
        return _numeric_imputer(step)
    if isinstance(step, MaxAbsScaler) and getattr(step, "clip", False):
        scale = 1 / step.scale_
        clipping = MinMaxScaler((-1, 1), clip=True)
        return _changed(clipping, scale_=scale, min_=np.zeros_like(scale), stands_for_=step)
    if getattr(step, "whiten", False):
        variances = step.explained_variance_
        if variances.min() <= variances.max() * np.finfo(np.float64).eps:
            raise InputError(
                f"{name}(whiten=True) keeps a component with no variance, and so magnifies "
                "rounding errors. Lower n_components."
            )
    return step


def _marks_by_number(step: Any) -> bool:
    marker = getattr(step, "missing_values", None)
    return isinstance(marker, Real) and not is_nan(marker)


def _column_function(step: FunctionTransformer) -> ColumnFunction:
    if step.kw_args:
        raise InputError("FunctionTransformer is not supported with kw_args. Leave them out.")
    if not hasattr(step, "n_features_in_"):
        raise InputError("its FunctionTransformer is not fitted. Call fit first.")
    return ColumnFunction(step.func, step.n_features_in_)


def _numeric_imputer(imputer: SimpleImputer) -> Any:
    if isinstance(imputer.missing_values, str | None):
        raise InputError(
            f"SimpleImputer(missing_values={imputer.missing_values!r}) is supported only before "
            "an encoder. Mark missing numbers with NaN."
        )
    values = _changed(
        imputer, missing_values=np.nan, statistics_=_fills(imputer), add_indicator=False
    )
    if imputer.add_indicator and len(imputer.indicator_.features_):
        return FeatureUnion([("values", values), ("indicators", imputer.indicator_)])
    return values
