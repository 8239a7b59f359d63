"""The options of `fannet fair-svm`. Importing this loads no numerical library."""

import math
from dataclasses import dataclass
from typing import Any

from fannet.data.options import TableOptions, one_of, option, switch
from fannet.study.options import number, whole_number


def _epsilon(given: Any) -> float:
    if str(given).lower() == "none":
        return math.inf
    return number("a number, or none", lambda value: not math.isnan(value))(given)


def _measure(given: Any) -> str:
    return one_of("drdp", "dreo")(given).upper()


@dataclass(frozen=True, kw_only=True)
class SvmOptions(TableOptions):
    """How to read the table, whom to compare, and the paper's H, B and ε."""

    group: str | None = option(
        None,
        str,
        "COLUMN",
        "The patient groups. Cut a number with age:50,65, and cross columns with sex+age:50.",
    )
    use_group: bool = option(
        False, switch, None, "Let the model read the group column, which by default it does not."
    )
    positive: str | None = option(
        None, str, "LABEL", "The positive class. Default: the second in sorted order."
    )
    class_weight: str = option(
        "balanced",
        one_of("balanced", "none"),
        "KIND",
        "balanced (the default) weighs each class the same, and none each row, as the paper does.",
    )
    measure: str = option(
        "DRDP", _measure, "GAP", "drdp (the default) compares all rows, dreo the positive ones."
    )
    constraint: str = option(
        "linear",
        one_of("linear", "paper"),
        "KIND",
        "linear (the default; ε from 0) or paper (ε from 1).",
    )
    radius: float = option(
        0.25,
        number("a number from 0 to 1000", lambda value: 0 <= value <= 1000),
        "B",
        "The L2 length of the noise, in standard deviations. Default: 0.25. 0 is not robust.",
    )
    norm: float | None = option(
        None,
        number("a number from 0.001 to 1000", lambda value: 0.001 <= value <= 1000),
        "H",
        "The limit on the weights' L2 norm. Default: cross-validated.",
    )
    epsilon: float | None = option(
        None,
        _epsilon,
        "E",
        "The constraint's ε, or none for no constraint. Default: cross-validated.",
    )
    seed: int = option(0, whole_number(0, 2**32 - 1), "N", "The seed of the folds.")

    @property
    def balanced(self) -> bool:
        return self.class_weight == "balanced"
