"""The options of `fannet rebalance`. Importing this loads no numerical library."""

# ruff: noqa: RUF009 (`option` makes a dataclass field)

from dataclasses import dataclass
from typing import Any

from fannet.auditing.options import group_list
from fannet.data.options import Names, one_of, option
from fannet.study.options import Options, number, whole_number

RECALL_ALLOWANCE = 0.02
GOALS = ("weakest", "gap")


def _allowance(given: Any) -> float:
    convert = number("a share from 0 to 1, such as 0.02 or 2%", lambda value: 0 <= value <= 1)
    if isinstance(given, str) and given.endswith("%"):
        return convert(number("a share, such as 2%", lambda _: True)(given[:-1]) / 100)
    return convert(given)


@dataclass(frozen=True, kw_only=True)
class RebalanceOptions(Options):
    """`Options`, what to aim at and for whom, and what that may cost."""

    group: Names = option((), group_list, "COLUMN", "The groups to raise and to guard.")
    goal: str = option(
        "weakest",
        one_of(*GOALS),
        "|".join(GOALS),
        "Raise the weakest class or group most (the default), or narrow the gap most.",
    )
    recall_allowance: float = option(
        RECALL_ALLOWANCE,
        _allowance,
        "SHARE",
        "How far any class's recall may fall. Default: 0.02, or 2%.",
    )
    pick: int | None = option(
        None,
        whole_number(1, 10**6),
        "N",
        "Write this candidate of an earlier run with the same options, whatever the guards say.",
    )
