"""A table of compiled functions as one function, since compiled code cannot look in a dict."""

from typing import Any

from fannet.compiled import inner

_CASES_A_LEVEL = 4


def switch(cases: dict[int, Any], otherwise: Any) -> Any:
    """A compiled `f(kind, arguments)`: `cases[kind](*arguments)`, or `otherwise(kind, arguments)`.

    numba optimises all that a function calls over again, so each level takes several cases.
    """
    if not cases:
        return otherwise
    entries = list(cases.items())
    own = (entries[:_CASES_A_LEVEL] * _CASES_A_LEVEL)[:_CASES_A_LEVEL]
    first_kind, second_kind, third_kind, fourth_kind = (int(kind) for kind, _ in own)
    first, second, third, fourth = (function for _, function in own)
    later = switch(dict(entries[_CASES_A_LEVEL:]), otherwise)

    @inner
    def choose(kind: int, arguments: tuple[float, ...]) -> Any:
        if kind == first_kind:
            return first(*arguments)
        if kind == second_kind:
            return second(*arguments)
        if kind == third_kind:
            return third(*arguments)
        if kind == fourth_kind:
            return fourth(*arguments)
        return later(kind, arguments)

    return choose
