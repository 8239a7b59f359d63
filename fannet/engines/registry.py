"""The engines by name, and what each can do. Importing this loads no numerical library."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from fannet.errors import InputError

if TYPE_CHECKING:
    from fannet.engines.protocol import Engine
    from fannet.model.scorer import Scorer


class Traits(NamedTuple):
    """What one value of `--engine` stands for.

    engines: for each kind of scorer that it takes, by class name, where its `Engine` is.
    real_only: it speaks of the stored weights over the reals, and keeps no record of its proofs.
    grid_only: it takes only noise in whole steps.
    proves: if not, it only seeks counterexamples, and takes the model as a black box.
    installer: where the function is that fetches its outside solver, if that needs fetching.
    """

    engines: dict[str, str]
    real_only: bool = False
    grid_only: bool = False
    installer: str = ""
    proves: bool = True

    @property
    def activity(self) -> str:
        """What a progress bar calls its work."""
        return "Certifying" if self.proves else "Searching"


DEFAULT_ENGINE = "native"

ENGINES = {
    "native": Traits(
        {
            "Network": "fannet.engines.native.kernel_engine:engine_for",
            "CompleteRows": "fannet.engines.search.complete_rows:CompleteRowsEngine",
            "Forest": "fannet.engines.trees.engine:TreeEngine",
            "Combination": "fannet.engines.combination.engine:CombinationEngine",
        }
    ),
    "smt": Traits(
        dict.fromkeys(("Network", "Forest"), "fannet.engines.smt.engine:SmtEngine"), real_only=True
    ),
    "smv": Traits(
        dict.fromkeys(("Network", "Forest"), "fannet.engines.smv.engine:SmvEngine"),
        real_only=True,
        grid_only=True,
        installer="fannet.engines.smv.install:install_nusmv",
    ),
    "search": Traits({"BlackBox": "fannet.engines.search.engine:SearchEngine"}, proves=False),
}

SECOND_OPINIONS = tuple(name for name, traits in ENGINES.items() if traits.real_only)
"""The engines that can cross-check another."""


def open_engine(name: str, scorer: "Scorer", *, jobs: int = 1, seed: int = 0) -> "Engine":
    """Raises `InputError`, with the reason, if the engine cannot take this scorer."""
    if name not in ENGINES:
        raise InputError(f"--engine: {name!r} is not one of {', '.join(ENGINES)}.")
    kind = type(scorer).__name__
    if kind not in ENGINES[name].engines:
        raise InputError(f"The {name} engine cannot be used: it takes no {kind.lower()}.")
    engine: Engine = _load(ENGINES[name].engines[kind])(scorer, jobs=jobs)
    engine.scorer, engine.seed = scorer, seed
    return engine


def install_solver(name: str) -> Path:
    """Fetch the outside solver of an engine that has an `installer`, and return its path."""
    return _load(ENGINES[name].installer)()


def _load(place: str) -> Any:
    module, name = place.split(":")
    return getattr(import_module(module), name)
