"""The options of `fannet train`. Importing this loads no numerical library."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from fannet.data.options import TableOptions, one_of, option
from fannet.errors import InputError
from fannet.mitigation.training.recipes import PRESETS, Recipe
from fannet.study.options import number, whole_number

MAX_LAYERS, MAX_WIDTH = 16, 4096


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
        if recipe.optimiser == "rowwise" and (len(recipe.hidden), recipe.batch, recipe.decay) != (
            1,
            1,
            0,
        ):
            raise InputError(
                f"--preset {self.preset} trains one hidden layer, one row a step, with no decay. "
                "For anything else, leave the preset out."
            )

    @property
    def recipe(self) -> Recipe:
        names = ("hidden", "epochs", "rate", "batch", "decay", "validation")
        given = {name: value for name in names if (value := getattr(self, name)) is not None}
        return replace(PRESETS[self.preset], **given)
