"""The recipes and the options of `fannet train`. Importing this loads no numerical library."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal

from fannet.data.options import TableOptions, one_of, option
from fannet.errors import InputError
from fannet.study.options import number, whole_number

MAX_LAYERS, MAX_WIDTH = 16, 4096
_STEPS = 2_000
_LEAST_EPOCHS = 10
_LEAST_BATCH, _MOST_BATCH, _BATCHES = 32, 512, 64


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """epochs: None is enough for about 2,000 steps, and at least 10.
    batch: rows a step. None is 32, and more on tables of over 2,000 rows.
    decay: the weight of the L2 penalty on the weights.
    anneal: whether the rate falls to 0 along a half cosine.
    validation: the share of rows that are set aside and not trained on.
    optimiser: "adam" on cross-entropy, or "rowwise": the paper's plain descent, one row a step,
        on the squared error of sigmoid outputs, with 0.4 of the rate in the second half.
    """

    hidden: tuple[int, ...] = (16, 8)
    epochs: int | None = None
    rate: float = 0.01
    batch: int | None = None
    decay: float = 1e-3
    anneal: bool = True
    standardise: bool = True
    validation: float = 0.0
    optimiser: Literal["adam", "rowwise"] = "adam"

    def batch_for(self, rows: int) -> int:
        return self.batch or min(max(rows // _BATCHES, _LEAST_BATCH), _MOST_BATCH)

    def epochs_for(self, rows: int) -> int:
        batches = math.ceil(rows / self.batch_for(rows))
        return self.epochs or max(math.ceil(_STEPS / batches), _LEAST_EPOCHS)

    def in_proportion(self, before: int, after: int) -> "Recipe":
        """The recipe that sees as many rows in all, once a table has gone from `before` rows."""
        return replace(self, epochs=max(round(self.epochs_for(before) * before / after), 2))


PRESETS = {
    "default": Recipe(),
    "leukemia": Recipe(
        hidden=(20,), epochs=80, rate=0.5, batch=1, decay=0.0, anneal=False, optimiser="rowwise"
    ),
    "iris": Recipe(
        hidden=(15, 15),
        epochs=80,
        rate=0.001,
        batch=32,
        decay=0.0,
        anneal=False,
        standardise=False,
        validation=0.2,
    ),
}


def _widths(given: Any) -> tuple[int, ...]:
    if isinstance(given, str):
        given = [] if given.strip().lower() == "none" else given.split(",")
    parts = list(given) if isinstance(given, Iterable) else [given]
    try:
        if len(parts) <= MAX_LAYERS:
            return tuple(map(whole_number(1, MAX_WIDTH), parts))
    except ValueError:
        pass
    raise ValueError(f"up to {MAX_LAYERS} widths from 1 to {MAX_WIDTH}, such as 15,15, or none")


@dataclass(frozen=True, kw_only=True)
class TrainOptions(TableOptions):
    """How to read the table, and how to train. An option left as None takes the preset's value."""

    preset: str = option(
        "default",
        one_of(*PRESETS),
        "|".join(PRESETS),
        "The recipe: fannet's own, or one of the UnbiasedNets paper's.",
    )
    hidden: tuple[int, ...] | None = option(
        None, _widths, "N,N", "The widths of the hidden layers, or none. Default: 16,8."
    )
    epochs: int | None = option(
        None, whole_number(1, 100_000), "N", "Passes over the rows. Default: 2,000 steps' worth."
    )
    rate: float | None = option(
        None,
        number("a number above 0", lambda value: 0 < value < 1e6),
        "RATE",
        "The learning rate at the start. Default: 0.01.",
    )
    batch: int | None = option(
        None, whole_number(1, 10**7), "N", "Rows a step. Default: 32, and more on large tables."
    )
    decay: float | None = option(
        None,
        number("a number from 0 up", lambda value: 0 <= value < 1e6),
        "WEIGHT",
        "The L2 penalty on the weights. Default: 0.001.",
    )
    validation: float | None = option(
        None,
        number("a share from 0 to 0.9", lambda value: 0 <= value <= 0.9),
        "SHARE",
        "Set this share of each class aside, and report the accuracy on it. Default: 0.",
    )
    select: int | None = option(
        None, whole_number(1, 10**6), "K", "Read only K features, chosen by mRMR."
    )
    seed: int = option(0, whole_number(0, 2**32 - 1), "N", "The seed of all random choices.")

    def __post_init__(self) -> None:
        super().__post_init__()
        recipe = self.recipe
        as_in_paper = len(recipe.hidden) == 1 and recipe.batch == 1 and not recipe.decay
        if recipe.optimiser == "rowwise" and not as_in_paper:
            raise InputError(
                f"--preset {self.preset} trains one hidden layer, one row a step, with no decay. "
                "For anything else, leave the preset out."
            )

    @property
    def recipe(self) -> Recipe:
        names = ("hidden", "epochs", "rate", "batch", "decay", "validation")
        given = {name: value for name in names if (value := getattr(self, name)) is not None}
        return replace(PRESETS[self.preset], **given)
