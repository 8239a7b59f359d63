"""Which checker serves each kind of scorer."""

from collections.abc import Callable
from typing import Any

from fannet.errors import InputError
from fannet.model.forest.forest import Forest
from fannet.model.network.steps import Network
from fannet.model.scorer import Scorer
from fannet.proofs.forest.checker import ForestChecker
from fannet.proofs.network.checker import NetworkChecker
from fannet.proofs.protocol import Checker

CHECKERS: dict[type, Callable[[Any], Checker]] = {Network: NetworkChecker, Forest: ForestChecker}


def checker_for(scorer: Scorer) -> Checker:
    if type(scorer) not in CHECKERS:
        raise InputError(f"fannet check has no checker for a {type(scorer).__name__.lower()}.")
    return CHECKERS[type(scorer)](scorer)
