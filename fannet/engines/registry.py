"""Opens the engines by name. Importing this loads no numerical library."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fannet.errors import InputError

if TYPE_CHECKING:
    from fannet.engines.protocol import Engine
    from fannet.model.scorer import Family, Scorer

PLACES: dict[str, dict["Family", str]] = {
    "native": {
        "network": "fannet.engines.native.engine:engine_for",
        "partial black box": "fannet.engines.search:CompleteRowsEngine",
        "forest": "fannet.engines.trees.engine:TreeEngine",
        "combination": "fannet.engines.traced:engine_for",
    },
    "smt": dict.fromkeys(("network", "forest"), "fannet.engines.smt.engine:SmtEngine"),
    "smv": dict.fromkeys(("network", "forest"), "fannet.engines.smv.engine:SmvEngine"),
    "search": {"black box": "fannet.engines.search:SearchEngine"},
}
"""For each engine and each family of scorer that it takes, where its `Engine` is."""

_KERNEL_ENGINE = "fannet.engines.native.kernels:KernelEngine"
_INSTALLERS = {"smv": "fannet.engines.smv.install:install_nusmv"}


def open_engine(name: str, scorer: "Scorer", *, jobs: int = 1, seed: int = 0) -> "Engine":
    """Raises `InputError`, with the reason, if the engine cannot take this scorer."""
    if name not in PLACES:
        raise InputError(f"--engine: {name!r} is not one of {', '.join(PLACES)}.")
    if scorer.family not in PLACES[name]:
        raise InputError(f"The {name} engine cannot be used: it takes no {scorer.family}.")
    from fannet.engines.fallback import WithFallback
    from fannet.model.graph.structure import proven_as
    from fannet.proofs.kernels.form import kernel_sum

    place = PLACES[name].get(proven_as(scorer)) or PLACES[name][scorer.family]
    engine: Engine = _load(place)(scorer, jobs=jobs)
    if name == "native" and (form := kernel_sum(scorer)):
        engine = WithFallback(_load(_KERNEL_ENGINE)(scorer, form, jobs=jobs), engine)
    engine.scorer, engine.seed = scorer, seed
    return engine


def install_solver(name: str) -> Path:
    """Fetch the outside solver of an engine that needs one fetched, and return its path."""
    return _load(_INSTALLERS[name])()


def _load(place: str) -> Any:
    module, name = place.split(":")
    return getattr(import_module(module), name)
