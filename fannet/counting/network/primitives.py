"""What the kernels need and numba lacks: one integer type, random streams, and vector additions.

The random numbers are SplitMix64's, whose state is an array of one uint64.

`add_run` and `shift_run` add a fixed run of numbers in vector registers, with no loop and so no
branch to guess. Their arrays are C-contiguous, positions count from the start, and the run must
lie within them.
"""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from fannet.compiled import inner

as_int64 = cast(Callable[[Any], int], np.int64)
"""Make an int64. numba turns signed with unsigned into floats, and compiles a function once more
for each constant that it is handed."""

State = NDArray[np.uint64]

_HALF, _LOW = np.uint64(32), np.uint64(2**32 - 1)


@inner
def _random_bits(state: State) -> np.uint64:
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    z = state[0]
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@inner
def start_stream(state: State, seed: int, stream: int) -> None:
    """Begin one of the independent streams of `seed`."""
    state[0] = np.uint64(seed)
    state[0] = _random_bits(state) + np.uint64(stream)
    state[0] = _random_bits(state)


@inner
def two_random_below(state: State, limit: int) -> tuple[int, int]:
    """Two independent whole numbers from 0 to `limit - 1`, for a `limit` far under 2**32."""
    drawn, scale = _random_bits(state), np.uint64(limit)
    return as_int64((drawn >> _HALF) * scale >> _HALF), as_int64((drawn & _LOW) * scale >> _HALF)


@inner
def random_below(state: State, limit: int) -> int:
    return two_random_below(state, limit)[0]


@inner
def random_fraction(state: State) -> float:
    """A number in [0, 1)."""
    return as_int64(_random_bits(state) >> np.uint64(11)) * 2.0**-53


RUN = 8


@intrinsic
def add_run(typing: Any, target: Any, at: Any, left: Any, start: Any, right: Any, to: Any) -> Any:
    """`target[at:][:RUN] = left[start:][:RUN] + right[to:][:RUN]`, for whole numbers."""
    return types.void(target, types.int64, left, types.int64, right, types.int64), _emit


@intrinsic
def shift_run(typing: Any, target: Any, at: Any, source: Any, start: Any, shift: Any) -> Any:
    """`target[at:][:RUN] = source[start:][:RUN] + shift`, for float64."""
    return types.void(target, types.int64, source, types.int64, types.float64), _emit


def _emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
    run = ir.VectorType(context.get_data_type(signature.args[0].dtype), RUN)

    def pointer(argument: int) -> Any:
        array = context.make_array(signature.args[argument])(context, builder, given[argument])
        return builder.bitcast(builder.gep(array.data, [given[argument + 1]]), run.as_pointer())

    left = builder.load(pointer(2), align=1)
    if len(given) == 6:
        result = builder.add(left, builder.load(pointer(4), align=1))
    else:
        shifts = run(None)
        for lane in range(RUN):
            shifts = builder.insert_element(shifts, given[4], ir.IntType(32)(lane))
        result = builder.fadd(left, shifts)
    builder.store(result, pointer(0), align=1)
    return context.get_dummy_value()
