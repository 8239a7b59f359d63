"""How far onnxruntime can stray from each operator's real result, rewrites included.

A term that passes through `n` roundings is off by at most `gamma(n)` of its size, in any order of
summation. The counts cover onnxruntime's fusions: it may fold the entrywise operators after a
matrix product into its weights and bias, and a scalar factor before one into its `alpha`.
`rewrites` has the fusions that change a constant by more than that.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fannet.arrays import Floats, Ints
from fannet.errors import InputError
from fannet.importers.reader.trace import FLOAT32, FLOAT64, ZERO, Linear, Op, Role, Trace, role_of
from fannet.roundoff import GAMMA_HEADROOM, SHORT_FORMULA, SMALLEST_NORMAL, UNIT_ROUNDOFF

# The rewrites by onnxruntime's optimiser that do more than reorder a sum.
#
# They are allowed for on every version, so that a proof does not depend on the one installed.
#
# - Scalar factors beside a `MatMul` become its `alpha`, which is a float32 even in a float64 model.
#   Those before it still run for any other reader, so the two may be given different values.
# - A sum with 0 and a product with 1 are removed, and the constant is compared in float32.
# - A product with `1 / c` becomes a division by `c`.
# - Zeros from a `Pad` become the padding of the pooling after it, also across a cast.
# - A batch normalisation scales the columns of the `MatMul` before it, also across a reshaping.


# A factor's cast, its reciprocal and its product with the others.
_ALPHA_ERROR = 4 * UNIT_ROUNDOFF["float32"]
_ALPHA_EXPONENT = 120  # Up to this power of 2, and down to its inverse, a float32 is normal.


def is_scalar_factor(op: Linear) -> bool:
    if op.operator not in ("Mul", "Div"):
        return False
    factors = op.weight if op.divisor is None else op.divisor
    return bool(factors.min() == factors.max())


def factor_errors(feeders: dict[Linear, list[Linear]]) -> dict[Linear, float]:
    """The relative error of each op whose factor may be replaced by one close to it.

    `feeders` has the linear ops that each reads.
    """
    readers: dict[Linear, list[Linear]] = {op: [] for op in feeders}
    for op, sources in feeders.items():
        for source in sources:
            readers[source].append(op)

    errors = {op: float(np.finfo(op.dtype).eps) for op in feeders if op.reciprocal}
    for op in feeders:
        if op.operator == "MatMul":
            before, after = (
                [own for own in _factors_beside(op, links) if _factor(own) != 1]  # 1 is exact
                for links in (feeders, readers)
            )
            factors = before + after
            _check_alpha(factors)
            if op.weight_link is None:  # Computed weights may hide one more factor.
                factors.append(op)
            errors |= {factor: _ALPHA_ERROR for factor in factors if factor.dtype == FLOAT64}
            if before:
                apart = gamma(sum(own.roundings + 2 for own in before), op.dtype)
                apart += len(before) * _ALPHA_ERROR * (op.dtype == FLOAT64)
                errors[op] = errors.get(op, 0.0) + apart
        elif is_scalar_factor(op) and _factor(op) != 1 and _single(_factor(op)) == 1:
            errors[op] = _ALPHA_ERROR
    return errors


def dropped_bias(op: Linear) -> float:
    """The size of a constant that is added, but so small that the sum may be removed."""
    if op.operator in ("Add", "Sub") and _only_scales(op):
        return float(np.abs(op.bias).max())
    return 0.0


def holds_padding(trace: Trace, symbols: Ints) -> bool:
    """Whether one of `symbols` is a zero from a `Pad`, or what a removable operator made of one."""
    removable: dict[Op, bool] = {}
    for symbol in np.unique(symbols[symbols >= ZERO]).tolist():
        op, entry = trace.locate(symbol)
        while op is not None and role_of(op) is not Role.CONSTANT:
            if op not in removable:
                removable[op] = _only_scales(op)
            if not removable[op]:
                break
            symbol = int(op.symbols[entry, 0])
            op, entry = trace.locate(symbol)
        if symbol == ZERO:
            return True
    return False


def misplaces_channels(trace: Trace, symbols: Ints) -> bool:
    """Whether `symbols` [rows, channels, ...] come from a `MatMul` with one column for each
    channel, but have been rearranged so that the channels are not its columns.
    """
    while True:
        op, _ = trace.locate(int(symbols.min()))
        if not isinstance(op, Linear) or symbols.max() >= op.span.stop:
            return False
        entries, channels = symbols - op.first, symbols.shape[1]
        if op.operator == "MatMul":
            columns = np.moveaxis(entries, 1, -1) % channels
            return op.columns == channels and bool((columns != np.arange(channels)).any())
        if not _only_scales(op):
            return False
        symbols = op.symbols[entries, 0]


def _single(value: float) -> float:
    with np.errstate(over="ignore"):
        return float(np.float32(value))


def _factor(op: Linear) -> float:
    """The constant of a scalar product or division."""
    return float((op.weight if op.divisor is None else op.divisor).flat[0])


def _only_scales(op: Op) -> bool:
    """Whether an op is entrywise and adds nothing, so that it may be merged or removed."""
    if not isinstance(op, Linear) or op.dot or op.symbols.shape[1] != 1:
        return False
    return _single(np.abs(op.bias).max()) == 0


def _factors_beside(product: Linear, links: dict[Linear, list[Linear]]) -> Iterator[Linear]:
    """The scalar factors that `links` lead to from `product`, past removable ops only."""
    seen, pending = set(), list(links[product])
    while pending:
        op = pending.pop()
        if op not in seen and _only_scales(op):
            seen.add(op)
            pending += links[op]
            if is_scalar_factor(op):
                yield op


def _check_alpha(factors: list[Linear]) -> None:
    sizes = [abs(_factor(op)) for op in factors if _factor(op)]
    if np.abs(np.log2(sizes)).sum() > _ALPHA_EXPONENT:
        raise InputError(
            "the factors beside the operator MatMul are too large or too small for float32, in "
            "which onnxruntime may merge them. Multiply them into the weights."
        )


# How far floating-point execution can stray from each operator's real result.


# Absolute errors, in units of roundoff. docs/models.md has the measurements behind them.
SIGMOID_UNITS = 16
TANH_UNITS = 32
CURVE_UNITS = 16  # Of the result, for a root or an exponential. Some add as many of 1.
GATE_UNITS = 32  # Of the input, for GELU and SiLU.

REARRANGED_ROUNDINGS = 4_096
"""Where a fitted object's formulas are rearranged, each float64 sum is allowed this many more."""

_UNIT = {np.dtype(name): share for name, share in UNIT_ROUNDOFF.items()}
_SMALLEST_NORMAL = {np.dtype(name): size for name, size in SMALLEST_NORMAL.items()}
_LARGEST_CONSTANT = {FLOAT32: 2.0**60, FLOAT64: 2.0**500}


def unit(dtype: np.dtype) -> float:
    """The largest relative error of one rounding."""
    return _UNIT[dtype]


def gamma(roundings: float, dtype: np.dtype) -> float:
    """The largest relative error of several roundings, itself rounded upwards."""
    share = roundings * _UNIT[dtype]
    return share / (1 - share) * GAMMA_HEADROOM if share < 0.5 else math.inf


def underflow(dtype: np.dtype) -> float:
    """What one term can lose to flush-to-zero, even where a large factor then multiplies it."""
    return 16 * _SMALLEST_NORMAL[dtype] * _LARGEST_CONSTANT[dtype]


def softmax_gap(classes: int, dtype: np.dtype) -> float:
    """A lead in the logits that no rounding of a softmax, or of its logarithm, can undo.

    Both subtract the highest logit first, so its size does not matter. What remains is a few
    roundings of the exponential, and of a logarithm that is at most `log(classes)`.
    """
    return 24 * _UNIT[dtype] * (1 + math.log(classes))


def share_error(classes: int, dtype: np.dtype) -> float:
    """How far rounding can move one result of a softmax, or of rescaling shares to a sum of 1."""
    return (2 * classes + 2 * SIGMOID_UNITS + 8) * _UNIT[dtype]


def logit(probability: float) -> float:
    return math.log(probability) - math.log1p(-probability)


def threshold_gap(threshold: float, dtype: np.dtype) -> float:
    """How far from `logit(threshold)` a logit must be for its probability to fall on its side.

    It is infinite for a threshold within the approximation's error of 0 or 1.
    """
    error = (SIGMOID_UNITS + 2) * _UNIT[dtype]  # `1 - p`, and a cast, round too.
    if not 2 * error < threshold < 1 - 2 * error:
        return math.inf
    cut = logit(threshold)
    gap = max(logit(threshold + error) - cut, cut - logit(threshold - error))
    return gap + SHORT_FORMULA * (1 + abs(cut))


def check_size(operator: str, size: float, dtype: np.dtype) -> None:
    if not math.isfinite(size):
        raise InputError(
            f"the operator {operator} has a weight that is NaN or infinite. "
            "Training may have diverged, or a scaler met a constant or empty column."
        )
    if size > _LARGEST_CONSTANT[dtype]:
        raise InputError(
            f"the weights of the operator {operator} reach {size:.3g}, at which {dtype} may "
            "overflow. Rescale the inputs and train again."
        )


class Allowance(NamedTuple):
    relative: float
    absolute: Floats


def allowances(feeders: dict[Linear, list[Linear]]) -> dict[Linear, Allowance]:
    """The errors of each op. `feeders` has, in trace order, the linear ops that each reads."""
    # The roundings of the matrix product that an op is, or may be folded into, up to its end.
    carried: dict[Linear, int] = {}
    sizes: dict[Linear, float] = {}
    for op, sources in feeders.items():
        if op.dot:
            merged = [source for source in sources if is_scalar_factor(source)]
            carried[op] = max(op.roundings, 1) + 2 * bool(merged)
        else:
            merged = [source for source in sources if carried[source] or is_scalar_factor(source)]
            before = max((carried[source] for source in sources), default=0)
            carried[op] = before and before + _added(op)
        sizes[op] = _folded_size(op, max([1.0, *(sizes[source] for source in merged)]))

    # The roundings that folding its readers in may add to an op.
    later = dict.fromkeys(feeders, 0)
    for op, sources in reversed(feeders.items()):
        for source in sources:
            if carried[source] and not op.dot:
                later[source] = max(later[source], later[op] + _added(op))
    factors, found = factor_errors(feeders), {}
    for op in feeders:
        allowance = _allowance(op, carried[op], later[op])
        allowance = _widened(allowance, op.relative_error, op.absolute_error)
        found[op] = _widened(allowance, factors.get(op, 0.0), dropped_bias(op))
    return found


def bias_error(op: Linear) -> Floats | float:
    """How far a bias that the reader makes from several constants can be from its real value."""
    return 0.0 if op.bias_size is None else gamma(32, FLOAT64) * op.bias_size


def _widened(allowance: Allowance, relative: float, absolute: float) -> Allowance:
    if not (relative or absolute):
        return allowance
    compounded = allowance.relative + relative * (1 + allowance.relative)
    return Allowance(compounded, allowance.absolute + absolute)


def _added(op: Linear) -> int:
    """The roundings that an entrywise op adds to each term of a product that absorbs it."""
    return min(op.roundings, 2) if op.symbols.shape[1] == 1 else op.roundings


def _folded_size(op: Linear, before: float) -> float:
    """The largest constant that folding can make of this op's, which must not overflow."""
    factor, bias = np.abs(op.weight).max(), np.abs(op.bias).max()
    size = float(np.maximum(factor * before, bias))
    if op.divisor is not None:
        check_size(op.operator, float(np.abs(op.divisor).max()), op.dtype)
        size /= float(np.abs(op.divisor).min())
    check_size(op.operator, size, op.dtype)
    return size


def _allowance(op: Linear, carried: int, later: int) -> Allowance:
    if not (op.roundings or op.dot):
        return Allowance(0.0, np.zeros(len(op.bias)))
    terms, dtype = op.symbols.shape[1], op.dtype
    # Folded in, a constant or a second operand starts the product's sum, and meets every rounding.
    longest = max(carried, op.roundings) + later + (0 if op.dot or not carried else op.roundings)
    relative = gamma(longest if op.dot or terms > 1 else op.roundings, dtype)
    bias_size = np.abs(op.bias) if op.bias_size is None else op.bias_size
    absolute = gamma(longest, dtype) * bias_size
    if op.divisor is not None:
        absolute = absolute / np.abs(op.divisor)
    return Allowance(relative, absolute + (terms + longest) * underflow(dtype))
