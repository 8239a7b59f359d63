"""The experiments by name, and their settings. Importing this loads no numerical library."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from fannet.data.options import did_you_mean
from fannet.errors import InputError

if TYPE_CHECKING:
    from fannet.experiments.harness import Result

EXPERIMENTS = {
    "leukemia": "fannet.experiments.comparison:leukemia",
    "iris": "fannet.experiments.comparison:iris",
    "ablation": "fannet.experiments.comparison:ablation",
    "digits": "fannet.experiments.digits:run",
    "arrhythmia": "fannet.experiments.arrhythmia:run",
    "mitigation": "fannet.experiments.mitigation:run",
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What a run of an experiment may be told.

    data: a folder with the experiment's rows, if they are not to be found the usual way.
    repeats: None is the experiment's own number.
    exact: count misclassifying noise vectors exactly, however long that takes.
    """

    data: Path | None = None
    repeats: int | None = None
    seed: int = 0
    jobs: int = 1
    exact: bool = False


def find_experiment(name: str) -> Callable[[Settings], "Result"]:
    if name not in EXPERIMENTS:
        hint = did_you_mean(name, EXPERIMENTS) or f" Choose from {', '.join(EXPERIMENTS)}."
        raise InputError(f"There is no experiment {name!r}.{hint}")
    return resolve_name(EXPERIMENTS[name])
