"""Pairs an engine that uses a model's special structure with one that takes any such model."""

from contextlib import closing
from dataclasses import replace

import numpy as np

from fannet.arrays import Floats, Ints
from fannet.engines.protocol import Answer, Decided, Engine, Queries, Replies, UnsafeSets
from fannet.regions.region import Region


class WithFallback(Engine):
    """`general` attacks, and takes what `special` leaves `UNKNOWN`, with the time that is left."""

    attack_first = True

    def __init__(self, special: Engine, general: Engine) -> None:
        self._special, self._general, self.jobs = special, general, general.jobs

    def warm_up(self) -> None:
        self._general.warm_up()
        self._special.warm_up()

    def attack(
        self, region: Region, unsafe: UnsafeSets, below: Ints, starts: Floats, stop: Ints
    ) -> tuple[Ints, Floats]:
        return self._general.attack(region, unsafe, below, starts, stop)

    def screen(self, queries: Queries, stop: Ints) -> Replies:
        replies = self._special.screen(queries, stop)
        if len(left := np.flatnonzero(replies.answer == Answer.UNKNOWN)):
            replies.put(left, self._general.screen(queries.take(left), stop))
        return replies

    def decide(self, queries: Queries) -> Decided:
        unknown, spent = np.zeros(len(queries), bool), np.zeros(len(queries))
        with closing(self._special.decide(queries)) as decided:
            for positions, replies in decided:
                unknown[positions] = replies.answer == Answer.UNKNOWN
                spent[positions] = replies.seconds
                if (settled := ~unknown[positions]).any():
                    yield positions[settled], replies.take(settled)
        if not len(left := np.flatnonzero(unknown)):
            return
        rest = replace(queries, seconds=np.maximum(queries.seconds - spent, 0)).take(left)
        with closing(self._general.decide(rest)) as decided:
            for positions, replies in decided:
                replies.seconds += spent[left[positions]]
                yield left[positions], replies
