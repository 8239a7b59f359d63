"""The options of `fannet rebalance`. Importing this loads no numerical library."""

# ruff: noqa: RUF009 (`option` makes a dataclass field)

from dataclasses import dataclass
from typing import Any

from fannet.auditing.options import group_list
from fannet.data.options import Names, option
from fannet.errors import InputError
from fannet.study.options import Options, number

RECALL_ALLOWANCE = 0.02


def _allowance(given: Any) -> float:
    convert = number("a share from 0 to 1, such as 0.02 or 2%", lambda value: 0 <= value <= 1)
    if isinstance(given, str) and given.endswith("%"):
        return convert(number("a share, such as 2%", lambda _: True)(given[:-1]) / 100)
    return convert(given)


@dataclass(frozen=True, kw_only=True)
class RebalanceOptions(Options):
    """`Options`, whom to make equally robust, and what that may cost."""

    group: Names = option((), group_list, "COLUMN", "The groups to make equally robust.")
    recall_allowance: float = option(
        RECALL_ALLOWANCE,
        _allowance,
        "SHARE",
        "How far any class's recall may fall. Default: 0.02, or 2%.",
    )
    timeout: float = option(
        None,
        number("a number of seconds above 0", lambda value: value > 0),
        "SECONDS",
        "The time to certify each row in. Default: 60 seconds shared among the rows.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.group) > 1:
            raise InputError(
                f"rebalance takes one --group. Cross the columns: --group {'+'.join(self.group)}"
            )
