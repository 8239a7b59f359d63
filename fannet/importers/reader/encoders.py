"""Casts, imputers and encoders: functions of a single column, which indicators make affine."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from operator import eq
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from onnx import helper

from fannet.arrays import Flags, Ints
from fannet.data.categories import Column
from fannet.errors import InputError
from fannet.importers.reader.trace import (
    FLOAT32,
    FLOAT64,
    ZERO,
    Code,
    Keep,
    Known,
    Linear,
    Lookup,
    Node,
    Reader,
    Symbolic,
    Trace,
    Value,
    refusal,
)
from fannet.model.columns import Indicator, as_text
from fannet.model.runtime import Feed
from fannet.model.scorer import MAX_INPUTS, check_limit

_LONGEST_SCALING = 16
_LABEL_TYPES = {"string": (object, "_Unused"), "int64": (np.int64, -1), "float": (np.float32, -0.0)}


def _code(node: Node, symbol: int) -> Code | None:
    """The function of one column that `symbol` holds, if it is such."""
    op, entry = node.trace.locate(node.trace.before_casts(symbol))
    if isinstance(op, Lookup):
        code = op.codes[entry]
    elif op is None and entry >= 0:
        code = Code(entry, {})
    else:
        return None
    cast, entry = node.trace.locate(symbol)
    while isinstance(cast, Linear) and cast is not node.trace.ops[0]:
        if cast.dtype == FLOAT32:
            return _narrowed(code)
        cast, entry = node.trace.locate(int(cast.symbols[entry, 0]))
    return code


def _narrowed(code: Code) -> Code:
    """`code` after a cast to float32. That rounds an earlier imputer's fill, and no later one."""
    if code.otherwise is Keep.VALUE and isinstance(fill := code.table.get(None), float):
        with np.errstate(over="ignore"):
            code = code._replace(table=code.table | {None: float(np.float32(fill))})
    return code._replace(narrowed=True)


def _codes(node: Node, symbols: Any) -> list[Code]:
    found = [_code(node, symbol) for symbol in symbols.ravel().tolist()]
    if None in found:
        raise node.refuse("on computed values. Apply it to the input columns, before any scaler.")
    return [code for code in found if code]


def _record(node: Node, codes: list[Code], shape: tuple[int, ...], dtype: Any) -> Symbolic:
    node.trace.reserve(sum(len(code.table) for code in codes))
    op = Lookup(operator=node.operator, symbols=np.zeros((len(codes), 0), np.int64), codes=codes)
    return Symbolic(node.trace.append(op).reshape(shape), np.dtype(dtype))


def _key(value: Any) -> Any:
    """None for a missing value, which is NaN or empty text."""
    return None if value == "" or value != value else value


def _composed(code: Code, function: Callable[[Any], Any], keys: Iterable[Any], other: Any) -> Code:
    """`function` after `code`. Off its `keys`, the function gives `other`."""
    if code.otherwise is not Keep.VALUE:
        keys, other = (), function(_key(code.otherwise))
    table = {key: function(_key(code.at(key))) for key in [*keys, *code.table]}
    return Code(code.column, table, other)


def _learn(node: Node, code: Code, keys: Iterable[Any], strict: bool) -> None:
    """Note the categories of a column that reaches an encoder as it is."""
    if code.otherwise is Keep.VALUE:
        known = node.trace.categories.setdefault(code.column, {})
        known.update(dict.fromkeys(key for key in keys if key is not None))
        if strict:
            node.trace.strict.add(code.column)


def _cast(node: Node) -> Value:
    value = node.operand(0)
    to = (
        node.operand(1).dtype
        if node.has(1)
        else helper.tensor_dtype_to_np_dtype(node.attributes["to"])
    )
    if to == value.dtype:
        return value
    if object in (to, value.dtype):
        raise node.refuse("between text and numbers. Give each input the type that it is used as.")
    if isinstance(value, Known):
        if not {to, value.dtype} <= {FLOAT32, FLOAT64}:
            return Known(value.array.astype(to))  # too coarse to hold a retrained weight
        return value._replace(array=value.array.astype(to))
    if to in (FLOAT32, FLOAT64):
        if value.dtype == np.bool_ or (value.dtype, to) == (FLOAT32, FLOAT64):
            return Symbolic(value.array, to)
        return Symbolic(node.trace.cast(value.array, to), to)
    if to.kind not in "ib":
        raise node.refuse(f"to {to}. Export the model in float32 or float64.")
    if to.kind == "i" and to.itemsize < 4:
        raise node.refuse(f"to {to}, in which codes wrap round. Cast to int64.")
    if value.dtype.kind in "ib" and to == np.int64:
        return Symbolic(value.array, to)

    # Cutting a fraction off is no affine step, so only encoders may read the result.
    codes = _codes(node, value.array)
    if to.kind == "b" and any(code.otherwise is Keep.VALUE for code in codes):
        raise node.refuse("from a column to a truth value. Give the column as 0 or 1.")

    def convert(entry: Any) -> Any:
        return entry if entry is None or entry is Keep.VALUE else np.array(entry).astype(to).item()

    converted = [
        code._replace(
            table={key: convert(entry) for key, entry in code.table.items()},
            otherwise=convert(code.otherwise),
            truncated=code.otherwise is Keep.VALUE,
        )
        for code in codes
    ]
    return _record(node, converted, value.array.shape, to)


def _impute(node: Node) -> Value:
    tensor = node.tensor(0)
    if tensor.dtype.kind != "f" or not math.isnan(node.attributes.get("replaced_value_float", 0.0)):
        raise node.refuse(
            "with a number standing for 'missing', since noise could reach or leave that number. "
            "Mark missing cells as NaN, and export with float inputs."
        )
    fills = node.attributes["imputed_value_floats"]
    if len(fills) not in (1, tensor.array.size):
        raise ValueError(f"it has {len(fills)} values for {tensor.array.size} columns")
    symbols, filling = tensor.array.flatten(), np.resize(fills, tensor.array.size)
    direct, scaled = {}, {}
    for place, symbol in enumerate(symbols.tolist()):
        if code := _code(node, symbol):
            direct[place] = _filled(code, float(filling[place]))
        elif origin := _scaled_column(node, symbol):
            scaled[place] = origin
        else:
            node.trace.unfilled.add(symbol)
    # Any other value is passed on, and the columns behind it then count as never missing.
    if direct:
        symbols[list(direct)] = _record(node, list(direct.values()), (-1,), tensor.dtype).array
    if scaled:
        places = list(scaled)
        codes = [Code(column, {None: True}, False) for column, _ in scaled.values()]
        jumps = filling[places] - [at_zero for _, at_zero in scaled.values()]
        blanks = _record(node, codes, (-1,), np.bool_).array
        terms = [(np.ones(len(places)), symbols[places]), (jumps, blanks)]
        symbols[places] = node.linear(terms, tensor.dtype, 1, imputes=True, fills=filling[places])
    return Symbolic(symbols.reshape(tensor.array.shape), tensor.dtype)


def _filled(code: Code, fill: float) -> Code:
    def filled(value: Any) -> Any:
        return fill if _key(value) is None else value

    table = {key: filled(code.at(key)) for key in [None, *code.table]}
    return code._replace(table=table, otherwise=filled(code.otherwise))


def _scaled_column(node: Node, symbol: int) -> tuple[int, float] | None:
    """If `symbol` is one column, shifted and scaled: that column, and the value at its 0."""
    factor, at_zero = 1.0, 0.0
    for _ in range(_LONGEST_SCALING):
        op, entry = node.trace.locate(symbol)
        if not isinstance(op, Linear) or op.symbols.shape[1] != 1:
            return (symbol, at_zero) if op is None and symbol >= 0 else None
        factor /= 1.0 if op.divisor is None else op.divisor[entry]
        at_zero += factor * op.bias[entry]
        factor, symbol = factor * op.weight[entry, 0], int(op.symbols[entry, 0])
    return None


def _is_missing(node: Node) -> Value:
    symbols = node.tensor(0).array
    codes = [
        _composed(code, lambda key: key is None, [None], False) for code in _codes(node, symbols)
    ]
    return _record(node, codes, symbols.shape, np.bool_)


def where(node: Node) -> Symbolic:
    """As an imputer: a constant in place of a column, where a test of that column says so."""
    sides = node.operands()
    if isinstance(sides[0], Known):
        mask, *options = node.broadcast(sides[0].array, node.tensor(1).array, node.tensor(2).array)
        return Symbolic(np.where(mask, *options), sides[1].dtype)
    arrays = node.broadcast(*(side.array for side in sides))
    tests = _codes(node, arrays[0])
    chosen, others = (
        _codes(node, array)
        if isinstance(side, Symbolic)
        else [Code(t.column, {}, v) for t, v in zip(tests, array.ravel().tolist(), strict=True)]
        for side, array in zip(sides[1:], arrays[1:], strict=True)
    )
    codes = []
    for test, yes, no in zip(tests, chosen, others, strict=True):
        if not test.column == yes.column == no.column or test.otherwise is Keep.VALUE:
            raise node.refuse("except to fill a column's own missing cells.")
        keys = [*test.table, *yes.table, *no.table]
        table = {key: (yes if test.at(key) else no).at(key) for key in keys}
        codes.append((yes if test.otherwise else no)._replace(table=table))
    return _record(node, codes, arrays[0].shape, sides[1].dtype)


def _one_hot(node: Node) -> Value:
    tensor = node.tensor(0)
    categories = [
        _key(c) for c in node.attributes.get("cats_strings") or node.attributes["cats_int64s"]
    ]
    codes = []
    for code in _codes(node, tensor.array):
        _learn(node, code, categories, strict=not node.attributes.get("zeros", 1))
        node.trace.reserve(len(categories) * len(code.table))
        for category in categories:
            keys = [category, None] if None in categories else [category]
            codes.append(_composed(code, partial(eq, category), keys, False))
    return _record(node, codes, (*tensor.array.shape, len(categories)), FLOAT32)


def _encode_labels(node: Node) -> Value:
    settings, tensor = node.attributes, node.tensor(0)
    source, target = (
        next((kind for kind in _LABEL_TYPES if f"{side}_{kind}s" in settings), None)
        for side in ("keys", "values")
    )
    if not (source and target):
        raise node.refuse("in this version. Export with version 2 or 3 of the ai.onnx.ml opset.")
    keys = map(_key, settings[f"keys_{source}s"])
    table = dict(zip(keys, settings[f"values_{target}s"], strict=True))
    dtype, default = _LABEL_TYPES[target]
    default = settings.get(f"default_{target}", default)
    flags = {value for key, value in table.items() if key is not None}
    codes = []
    for code in _codes(node, tensor.array):
        _learn(node, code, table, strict=f"default_{target}" not in settings)
        if source == "string" and flags == {1} and default == 0:
            node.trace.partly_known.add(code.column)  # It only asks for some of the categories.
        codes.append(_composed(code, lambda key: table.get(key, default), table, default))
    return _record(node, codes, tensor.array.shape, dtype)


ENCODERS: dict[str, Reader] = {
    "Cast": _cast,
    "CastLike": _cast,
    "Imputer": _impute,
    "IsNaN": _is_missing,
    "LabelEncoder": _encode_labels,
    "OneHotEncoder": _one_hot,
}


# Makes imputers and encoders affine in indicators, and works out what each column may hold.


class Lookups:
    """How the ops on the label's path read the columns.

    The trace's first op casts the columns, so that column `j` is read from symbol `columns + j`.
    Indicator `i` gets the symbol `trace.size + i`.
    """

    def __init__(self, trace: Trace, feeds: tuple[Feed, ...], dtype: np.dtype) -> None:
        self.indicators: dict[Indicator, int] = {}
        self._trace, self._narrowest = trace, dtype
        self._dtypes = [feed.dtype for feed in feeds for _ in feed.columns]
        self._places = {
            column: {key: place for place, key in enumerate(keys)}
            for column, keys in trace.categories.items()
            if keys
        }
        self._bare = np.zeros(trace.columns, dtype=bool)
        self._unguarded: set[int] = set()  # Looked up with no entry for a missing cell.
        self._knows_missing: set[int] = set()

    def as_linear(self, op: Lookup, entries: Ints) -> Linear:
        """These entries of a lookup, as sums of indicators."""
        codes = [op.codes[entry] for entry in entries]
        rows = [self._terms(op.operator, code) for code in codes]
        shape = (len(rows), max(1, *(len(terms) for terms, _ in rows)))
        self._trace.reserve(shape[0] * shape[1])
        symbols, weight = np.full(shape, ZERO), np.zeros(shape)
        for row, (terms, _) in enumerate(rows):
            symbols[row, : len(terms)], weight[row, : len(terms)] = (
                list(terms),
                list(terms.values()),
            )
        bias = np.array([constant for _, constant in rows])
        # Whole numbers subtract exactly. A fraction less the default may round in float64.
        exact = not bias.any() or not (np.any(weight % 1) or np.any(bias % 1))
        cast = any(map(self._hides_cast, codes))
        return Linear(
            operator=op.operator,
            symbols=symbols,
            weight=weight,
            bias=bias,
            dtype=self._narrowest,
            imputes=True,
            roundings=int(cast or not exact),
        )

    def finish(self, numeric: Flags, bare: Flags) -> None:
        """Note the columns that are computed with, and those of them that bypass any imputer."""
        self._bare = bare
        self._knows_missing = {column for column, key in self.indicators if key is None}
        for column in self._places:
            if numeric[column]:
                raise InputError(
                    f"input column {column + 1} is used both as a category and as a number. "
                    "Give the model two copies of it."
                )
            if self._may_be_missing(column):
                self.indicator(column, None)

    def mark_blanks(self) -> None:
        """Give an indicator to every number that may be missing, even if no score needs it."""
        for column, dtype in enumerate(self._dtypes):
            if dtype.kind == "f" and column not in self._places and self._may_be_missing(column):
                self.indicator(column, None)

    def columns(self, names: list[str | None], used: Flags) -> tuple[Column, ...]:
        found = []
        for column, dtype in enumerate(self._dtypes):
            category = column in self._places or dtype.kind == "O"
            unlisted = column in self._trace.partly_known - self._trace.strict
            found.append(
                Column(
                    names[column],
                    "category" if category else "integer" if dtype.kind == "i" else "real",
                    tuple(map(as_text, self._places.get(column, ()))),
                    may_be_missing=self._may_be_missing(column),
                    used=bool(used[column]),
                    accepts_unknown=category and column not in self._trace.strict,
                    values=tuple(self._places.get(column, ())),
                    fed_as=_fed_as(dtype),
                    knows_missing=column in self._knows_missing,
                    other_code=self._free_code(column) if unlisted else None,
                )
            )
        return tuple(found)

    def vocabulary(self) -> dict[int, NDArray[Any]]:
        """For each categorical column its values, and last one that the model does not know."""
        found = {}
        for column, dtype in enumerate(self._dtypes):
            known = list(self._places.get(column, ()))
            if dtype.kind == "O":
                found[column] = np.array([*known, max(known, default="") + "?"], dtype=object)
            elif known:
                found[column] = np.array([*known, self._free_code(column)], dtype=np.float64)
        return found

    def _hides_cast(self, code: Code) -> bool:
        """A code looks through casts, so it answers for any that may round its column."""
        dtype = self._dtypes[code.column]
        if code.otherwise is not Keep.VALUE or code.uncast or dtype == self._narrowest:
            return False
        return dtype != FLOAT64 or code.narrowed

    def _free_code(self, column: int) -> int | str:
        known = self._places.get(column, {})
        if self._dtypes[column].kind == "O":
            return max(known) + "?" if "other" in known else "other"
        return next(n for n in range(len(known) + 1) if n not in known)

    def _may_be_missing(self, column: int) -> bool:
        kind, imputed = self._dtypes[column].kind, Indicator(column, None) in self.indicators
        strict = column in self._trace.strict
        if kind == "O" and not strict:  # Empty text is one more unknown category.
            return True
        if self._bare[column] or column in self._unguarded:
            return False
        return (imputed and kind != "i") or not (imputed or strict)

    def indicator(self, column: int, key: Any) -> int:
        """The symbol that says whether a column holds `key`, or is missing if that is None."""
        indicator = Indicator(column, None if key is None else self._places[column][key])
        place = self.indicators.setdefault(indicator, len(self.indicators))
        check_limit(self._trace.columns + len(self.indicators), MAX_INPUTS, "inputs and categories")
        return self._trace.size + place

    def _terms(self, operator: str, code: Code) -> tuple[dict[int, float], float]:
        """A code as weights on symbols, and a constant."""
        # An entry that gives NaN is no entry, and a missing cell then cannot be read.
        table = {key: value for key, value in code.table.items() if _is_number(value)}
        if None not in table:
            self._unguarded.add(code.column)
        if code.otherwise is Keep.VALUE:
            if code.truncated or table.keys() - {None}:
                raise refusal(operator, "as a way to change numbers.")
            symbol = code.column if code.uncast else self._trace.columns + code.column
            terms, constant = {symbol: 1.0}, 0.0
        else:
            terms, constant = {}, float(code.otherwise)
        if code.table.keys() - table.keys() - {None} or not _is_number(constant):
            raise refusal(operator, "when it gives NaN. Encode unknown categories as a number.")
        for key, value in table.items():
            terms[self.indicator(code.column, key)] = float(value) - constant
        return terms, constant


def _fed_as(dtype: np.dtype) -> Literal["text", "float32", "numbers"]:
    if dtype.kind == "O":
        return "text"
    return "float32" if dtype == np.float32 else "numbers"


def _is_number(value: Any) -> bool:
    return value is not None and value == value
