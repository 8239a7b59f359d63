"""Writes a query as a VNN-LIB 1.0 property, and a witness as VNN-COMP wants it."""

from collections.abc import Iterable, Sequence
from decimal import Decimal, localcontext
from fractions import Fraction

import numpy as np

from fannet.engines.exact.text import comments
from fannet.regions.box import Box

_DIGITS = 2_500


def property_text(box: Box, outputs: int, unsafe: Sequence[str], notes: Iterable[str]) -> str:
    """Can a point from `box.lower` to `box.upper` meet one of the `unsafe` comparisons?"""
    reach = np.where(box.lower < box.upper, box.rounding, 0.0)
    lines = [*comments(";", notes), ""]
    lines += [f"(declare-const X_{j} Real)" for j in range(len(reach))]
    lines += [f"(declare-const Y_{i} Real)" for i in range(outputs)]
    for j, (low, high) in enumerate(zip(box.lower - reach, box.upper + reach, strict=True)):
        lines += [f"(assert (>= X_{j} {decimal(low)}))", f"(assert (<= X_{j} {decimal(high)}))"]
    if len(unsafe) == 1:
        lines.append(f"(assert {unsafe[0]})")
    else:
        lines += ["(assert (or", *(f"    (and {comparison})" for comparison in unsafe), "))"]
    return "\n".join(lines) + "\n"


def witness_text(inputs: Sequence[Fraction], outputs: Sequence[float]) -> str:
    pairs = [f"(X_{j} {decimal(value)})" for j, value in enumerate(inputs)]
    pairs += [f"(Y_{i} {decimal(value)})" for i, value in enumerate(outputs)]
    return "(" + "\n ".join(pairs) + ")"


def decimal(number: float | Fraction) -> str:
    """Plain digits with no exponent, which every reader takes. A decimal fraction is kept whole."""
    if isinstance(number, Fraction) and 10**_DIGITS % number.denominator == 0:
        with localcontext(prec=2 * _DIGITS):
            text = f"{Decimal(number.numerator) / number.denominator:f}"
        return text if "." in text else f"{text}.0"
    return np.format_float_positional(float(number), trim="0")
