"""Graphs for scalers, imputers, encoders, projections, selectors and branches."""

from collections.abc import Iterator
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer

from fannet.arrays import Floats
from fannet.data.scaler import Scaler, on_arrays, scaler_of
from fannet.errors import InputError
from fannet.importers.fitted import private, thresholds
from fannet.importers.fitted.exporter import Exporter, Values
from fannet.importers.writer import BOOL, FLOAT32, FLOAT64, INT64, ML, Tensor
from fannet.model.columns import as_text


def is_nan(value: Any) -> bool:
    return isinstance(value, float | np.floating) and bool(np.isnan(value))


def marks_by_number(step: Any) -> bool:
    """Whether an imputer or an indicator takes a number, such as 0, for a missing cell."""
    return isinstance(step.missing_values, Real) and not is_nan(step.missing_values)


def _operation(graph: Exporter, operator: str, x: Tensor, constant: Any, held: np.dtype) -> Tensor:
    """One entrywise operation, with a result that is rounded to the type in which it is `held`."""
    if held == FLOAT32:  # Rounding first to float64 changes no result of these operations.
        return graph.narrow(graph.add(operator, graph.wide(x), np.asarray(constant, float)))
    return graph.add(operator, x, np.asarray(constant, float))


def _refuse_sparse(graph: Exporter, step: Any, x: Values) -> None:
    """scikit-learn rounds a sparse matrix in other ways, which matters before thresholds."""
    if x.sparse and graph.real == FLOAT64:
        raise InputError(
            f"before trees or bins, {type(step).__name__} is not supported on sparse codes. "
            "Give the encoder sparse_output=False."
        )


def write_scaling(graph: Exporter, scaler: Scaler, x: Values) -> Values:
    """Operation for operation, since the last bit of a scaled value can decide a split."""
    scaled = graph.numbers(x)
    for operator, constants in scaler.operations:
        scaled = _operation(graph, operator, scaled, constants, scaler.dtype)
    return Values.of(scaled, x.width, scaler.dtype, x.sparse)


def write_scaler(graph: Exporter, step: Any, x: Values) -> Values:
    _refuse_sparse(graph, step, x)
    scaled = write_scaling(graph, scaler_of(step, x.arithmetic), x)
    if not getattr(step, "clip", False):
        return scaled
    limits = np.array(getattr(step, "feature_range", (-1, 1)), x.arithmetic)
    return replace(scaled, source=graph.add("Clip", graph.numbers(scaled), *limits))


def _empty_column(imputer: Any) -> InputError:
    return InputError(
        f"{type(imputer).__name__} has no value for a column that was empty in training. "
        "Leave that column out, or use keep_empty_features=True."
    )


def fills_of(imputer: Any) -> np.ndarray:
    if any(fill is None for fill in imputer.statistics_):
        raise InputError(
            f"{type(imputer).__name__} has the category None as its most frequent value. "
            "Replace it with NaN, and fit it again."
        )
    if pd.isna(imputer.statistics_).any():
        raise _empty_column(imputer)
    return imputer.statistics_


def _filled_row(imputer: Any, x: Values) -> np.ndarray:
    """What an imputer makes of a row of missing cells, in the type that it gives."""
    fills_of(imputer)
    plain = on_arrays(imputer)
    plain.add_indicator = False
    marker = imputer.missing_values if marks_by_number(imputer) else np.nan
    return np.asarray(plain.transform(np.full((1, x.width), marker, x.arithmetic)))[0]


def write_imputer(graph: Exporter, step: Any, x: Values) -> Values:
    if isinstance(step.missing_values, str | None):
        raise InputError(
            f"SimpleImputer(missing_values={step.missing_values!r}) is supported only before "
            "an encoder. Mark missing numbers with NaN."
        )
    keeps_type = step.strategy in ("most_frequent", "constant")
    x = x.as_array() if keeps_type else x
    fills = _filled_row(step, x)
    if fills.dtype == object:  # It was fitted on objects, and gives them.
        x = replace(x, dtypes=(FLOAT64,) * x.width)
    filled = _write_filling(graph, step, x, fills.astype(float))
    if keeps_type and x.dtype.kind in "iu":
        carried = x.table_columns + (None,) * (filled.width - x.width)
        return replace(filled, dtypes=(x.dtype,) * filled.width, carried=carried)
    return filled


def write_learned_imputer(graph: Exporter, step: Any, x: Values) -> Values:
    """`KNNImputer` and `IterativeImputer` leave a complete row alone, as any imputer does."""
    plain = on_arrays(step)
    plain.add_indicator = False
    at_one, at_two = np.asarray(plain.transform(np.outer([1.0, 2.0], np.ones(x.width))))
    if len(at_one) != x.width:
        raise _empty_column(step)
    graph.complete_rows_only = True
    _refuse_unknown_blanks(graph, x)
    filled = _write_filling(graph, step, x, np.ones(x.width))
    if (at_one != at_two).all():
        return filled
    # A column that was empty in training is overwritten with a constant.
    kept = np.pad(at_one != at_two, (0, filled.width - x.width), constant_values=True)
    constants = np.where(kept, 0.0, np.resize(at_one, filled.width))
    masked = graph.add("Mul", graph.numbers(filled), kept.astype(float))
    return replace(filled, source=graph.add("Add", masked, constants))


def _refuse_unknown_blanks(graph: Exporter, x: Values) -> None:
    """Have no encoder before `x` give NaN for an unknown category: that row is not complete."""
    needed = {x.source}
    for node in reversed(graph.nodes):
        if needed.isdisjoint(node.output):
            continue
        needed.update(node.input)
        for setting in node.attribute:
            if setting.name == "default_float" and np.isnan(setting.f):
                node.attribute.remove(setting)
                break


def _write_filling(graph: Exporter, step: Any, x: Values, fills: Floats) -> Values:
    _refuse_sparse(graph, step, x)
    numbers = graph.numbers(x)
    if marks_by_number(step):
        marker = thresholds.as_compared(step.missing_values, x)
        flags = thresholds.write_matches(graph, numbers, marker, range(x.width), x.width)
        filled = graph.add("Add", numbers, graph.add("Mul", flags, fills - marker))
    elif graph.real == FLOAT64:
        filled = graph.add("Where", graph.add("IsNaN", numbers, gives=BOOL), fills, numbers)
    else:  # This operator has no float64, but the reader takes it after a scaler too.
        settings: dict[str, Any] = {
            "imputed_value_floats": fills.tolist(),
            "replaced_value_float": np.nan,
        }
        filled = graph.add("Imputer", numbers, domain=ML, **settings)
    parts = [Values.of(filled, x.width, x.arithmetic, x.sparse)]
    if step.add_indicator and len(step.indicator_.features_):
        held = replace(x, dtypes=(x.arithmetic,) * x.width)
        parts.append(write_indicator(graph, step.indicator_, held))
    return side_by_side(graph, parts, x.sparse)


def write_indicator(graph: Exporter, step: Any, x: Values) -> Values:
    numbers, columns = graph.numbers(x), step.features_
    if marks_by_number(step):
        marker = thresholds.as_compared(step.missing_values, x.as_array())
        flags = thresholds.write_matches(graph, numbers, marker, columns, x.width)
    else:
        flags = graph.narrow(graph.add("IsNaN", graph.pick(numbers, columns), gives=BOOL))
    return Values.of(flags, len(columns), BOOL, x.sparse if step.sparse == "auto" else step.sparse)


def write_projection(graph: Exporter, step: Any, x: Values) -> Values:
    """`PCA`, `IncrementalPCA` and `TruncatedSVD`."""
    axes, mean = step.components_.T, getattr(step, "mean_", None)
    numbers = graph.cast(graph.numbers(x), graph.precision(x, x.arithmetic, axes.dtype))
    if mean is None:
        x = x.as_array()
        projected = graph.add("MatMul", numbers, axes)
    elif axes.dtype == FLOAT32:  # It centres last, and in float32 that loses digits.
        projected = graph.affine(numbers, axes, -(mean.reshape(1, -1) @ axes)[0])
    else:
        projected = graph.add("MatMul", graph.add("Sub", numbers, mean), axes)
    if getattr(step, "whiten", False):
        projected = graph.add("Div", projected, _spreads(step))
    return graph.rounded(projected, axes.shape[1], np.result_type(x.arithmetic, axes.dtype))


def _spreads(projection: Any) -> Floats:
    variances = projection.explained_variance_
    spreads = np.sqrt(variances)
    if variances.min() <= variances.max() * np.finfo(np.float64).eps:
        raise InputError(
            f"{type(projection).__name__}(whiten=True) keeps a component with no variance, and so "
            "magnifies rounding errors. Lower n_components."
        )
    return np.maximum(spreads, np.finfo(spreads.dtype).eps)


def write_selection(graph: Exporter, step: Any, x: Values) -> Values:
    x = replace(x, source=graph.numbers(x), carried=x.table_columns)
    kept = step.get_support(indices=True).tolist()
    return graph.picked(x if private.gives_frame(step) and not x.polars else x.as_array(), kept)


def side_by_side(graph: Exporter, parts: list[Values], sparse: bool) -> Values:
    joined = graph.join([graph.numbers(part) for part in parts])
    dtypes = tuple(dtype for part in parts for dtype in part.dtypes)
    carried = tuple(column for part in parts for column in part.table_columns)
    return Values(joined, dtypes, sparse, carried=carried)


def picked_positions(transformer: ColumnTransformer, picked: Any) -> list[int]:
    """The columns that a name, a number, a slice, a mask or a list of such picks."""
    names = getattr(transformer, "feature_names_in_", None)
    places = pd.Series(range(transformer.n_features_in_), index=names)
    keys = [picked.start, picked.stop] if isinstance(picked, slice) else np.ravel(picked).tolist()
    by_name = any(isinstance(key, str) for key in keys)
    chosen = (places.loc if by_name else places.iloc)[picked if isinstance(picked, slice) else keys]
    return chosen.tolist()


def column_branches(transformer: ColumnTransformer) -> list[tuple[str, Any, list[int]]]:
    """The name, transformer and column positions of each branch that gives any output."""
    branches = [
        (name, part, picked_positions(transformer, picked))
        for name, part, picked in transformer.transformers_
        if part != "drop"
    ]
    return [(name, part, columns) for name, part, columns in branches if columns]


def write_columns(graph: Exporter, step: Any, x: Values) -> Values:
    parts = []
    for name, part, columns in column_branches(step):
        if len(set(columns)) < len(columns):
            raise InputError(f"the ColumnTransformer's part {name!r} lists a column twice.")
        parts.append(_branch(graph, step, name, part, graph.picked(x, columns)))
    return _stacked(graph, step, parts, step.sparse_output_)


def write_union(graph: Exporter, step: Any, x: Values) -> Values:
    parts = [
        _branch(graph, step, name, part, x)
        for name, part in step.transformer_list
        if part != "drop"
    ]
    return _stacked(graph, step, parts, any(part.sparse for part in parts))


def _stacked(graph: Exporter, whole: Any, parts: list[Values], sparse: bool) -> Values:
    filled = [part for part in parts if part.width]
    if not filled:
        return Values((), (), sparse)
    joined = side_by_side(graph, filled, sparse)
    stored = replace(joined, dtypes=graph.types_behind(joined))
    if stored.dtypes != joined.dtypes and stored.dtype.itemsize < 8:
        raise InputError(
            f"a {type(whole).__name__} may pass on pandas' nullable columns as {stored.dtype}. "
            "Convert those columns to float64, for fannet and for your own calls."
        )
    # numpy lets the type of a part with no columns widen the others, and `Values` has lost it.
    if len(filled) < len(parts) and graph.real == FLOAT64 and joined.dtype != FLOAT64:
        raise InputError(
            f"a part of the {type(whole).__name__} gives no columns. Before trees or bins, that is "
            "supported on float64 only. Remove the part, and fit the model again."
        )
    return joined if private.gives_frame(whole) else joined.as_array()


def _branch(graph: Exporter, whole: Any, name: str, part: Any, x: Values) -> Values:
    """One of several branches that read the same values."""
    if graph.widened:  # Stacked or weighted, such a column may become float32 or float64.
        raise InputError(
            f"a {type(whole).__name__} is not supported on pandas' Float32 or float32[pyarrow]. "
            "Convert the columns with astype('float32'), for fannet and for your own calls."
        )
    steps = graph.steps.flatten(part)
    for step in steps:
        if not getattr(step, "copy", True):
            raise InputError(
                f"{type(step).__name__}(copy=False) is not supported in a FeatureUnion or "
                "ColumnTransformer, where it may change what the other parts read. Use copy=True."
            )
    result = graph.transformed(steps, x)
    weight = (whole.transformer_weights or {}).get(name)
    if weight is None or not result.width:
        return result
    if any(
        np.result_type(own, weight).itemsize < 8
        for own in graph.types_behind(result)
        if own.kind in "iu"
    ):
        raise InputError(
            f"the weight of the part {name!r} may overflow a column of short integers. Convert "
            "the columns with astype('float64'), for fannet and for your own calls."
        )
    held = np.result_type(result.as_array().arithmetic, weight)
    # A DataFrame keeps each float32 column in that type, where an array would become float64.
    same_in_both = FLOAT32 not in result.dtypes or {held, *result.dtypes} == {FLOAT32}
    if graph.real == FLOAT64 and not same_in_both:
        raise InputError(
            f"before trees or bins, the weight of the part {name!r} is supported on float32 only "
            "if it is a Python number, and all of that part's columns are float32. Convert the "
            "columns with astype('float64'), for fannet and for your own calls."
        )
    weighted = _operation(graph, "Mul", graph.numbers(result), held.type(weight), held)
    return Values.of(weighted, result.width, held, result.sparse)


# Graphs for one-hot and ordinal encoders, and for an imputer before one.
#
# The graph takes categories of every type as text, with empty text for a missing one.


def write_one_hot(graph: Exporter, step: Any, x: Values) -> Values:
    # With no infrequent categories, all ways to take an unknown one give zeros.
    lenient, parts, width = step.handle_unknown != "error", [], 0
    for place, (cells, known) in enumerate(_columns(graph, step, x)):
        flags = write_flags(graph, cells, known, lenient)
        dropped = None if step.drop_idx_ is None else step.drop_idx_[place]
        kept = [code for code in range(len(known)) if code != dropped]
        if kept:
            parts.append(flags if dropped is None else graph.pick(flags, kept))
            width += len(kept)
    if not parts:
        return Values((), (), step.sparse_output)
    return Values.of(graph.join(parts), width, np.dtype(step.dtype), step.sparse_output)


def write_flags(graph: Exporter, cells: Tensor, known: list[Any], lenient: bool) -> Tensor:
    """[rows, known]. Any other category sets no flag if `lenient`, and is else an error."""
    settings: dict[str, Any] = {"cats_strings": [*map(_text, known)], "zeros": int(lenient)}
    flags = graph.add("OneHotEncoder", cells, gives=FLOAT32, domain=ML, **settings)
    return graph.add("Reshape", flags, np.array([-1, len(known)]))


def write_ordinals(graph: Exporter, step: Any, x: Values) -> Values:
    unknown = step.unknown_value if step.handle_unknown == "use_encoded_value" else None
    parts = [
        write_codes(graph, cells, known, step.encoded_missing_value, unknown)
        for cells, known in _columns(graph, step, x)
    ]
    return Values.of(graph.join(parts), len(parts), np.dtype(step.dtype))


def write_codes(
    graph: Exporter, cells: Tensor, known: list[Any], missing: float, unknown: float | None
) -> Tensor:
    """Each category's place among the `known` ones. With no code, an `unknown` one is an error."""
    codes = [float(missing if is_nan(value) else code) for code, value in enumerate(known)]
    settings: dict[str, Any] = {"keys_strings": [*map(_text, known)], "values_floats": codes}
    if unknown is not None:
        settings["default_float"] = float(unknown)
    return graph.add("LabelEncoder", cells, gives=FLOAT32, domain=ML, **settings)


def categorical_column(
    graph: Exporter, encoder: Any, column: int, known: list[Any], fill: Any = np.nan
) -> Tensor:
    """A column of the table as text. A missing cell reaches the `encoder` as `fill`."""
    name, seen = type(encoder).__name__, dict[str, Any]()
    for value in known:
        text = _text(value)
        if text in seen:
            raise InputError(
                f"{name} has the categories {seen[text]!r} and {value!r}, which fannet cannot tell "
                "apart. Spell them alike, and fit it again."
            )
        seen[text] = value
    if "" in seen and not (pd.isna(seen[""]) and pd.isna(fill)) and seen[""] != fill:
        raise InputError(
            f"{name} has the category {seen['']!r}, which fannet cannot tell from a missing cell. "
            "Replace it with NaN, and fit it again."
        )
    graph.categories.setdefault(column, {}).update(seen)
    return graph.text(column)


def _text(value: Any) -> str:
    return "" if pd.isna(value) else as_text(value)


def _columns(graph: Exporter, encoder: Any, x: Values) -> Iterator[tuple[Tensor, list[Any]]]:
    """Each column that an encoder reads, with its missing cells filled, and its categories."""
    if isinstance(x.source, Tensor):
        raise InputError(
            f"the step {type(encoder).__name__} is not supported in this place. Put it first, or "
            "after one SimpleImputer, in the pipeline or in a branch that reads the table."
        )
    fills = _fills(x.imputer, encoder) if x.imputer is not None else [np.nan] * x.width
    for column, categories, fill in zip(x.source, encoder.categories_, fills, strict=True):
        known = categories.tolist()
        cells = categorical_column(graph, encoder, column, known, fill)
        if x.imputer is not None:
            marker: dict[str, Any] = {
                "keys_strings": [_text(x.imputer.missing_values)],
                "values_int64s": [1],
            }
            flag = graph.add(
                "LabelEncoder", cells, gives=INT64, domain=ML, default_int64=0, **marker
            )
            cells = graph.add(
                "Where", graph.cast(flag, BOOL), np.array([_text(fill)], object), cells
            )
        yield cells, known


def _fills(imputer: Any, encoder: Any) -> list[Any]:
    if marks_by_number(imputer):
        raise InputError(
            f"SimpleImputer(missing_values={imputer.missing_values!r}) is not supported before "
            "an encoder. Mark missing categories with NaN."
        )
    fills = fills_of(imputer).tolist()
    if len(encoder.categories_) != len(fills):
        raise InputError(
            "SimpleImputer(add_indicator=True) is not supported before an encoder. "
            "Use strategy='constant', which makes missing cells a category."
        )
    return fills
