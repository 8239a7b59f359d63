"""Where a study's searches run, here or on a cluster, and which rows a journal spares them."""

import logging
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

import numpy as np

from fannet.arrays import Ints
from fannet.certifying.cluster import Cluster
from fannet.certifying.journal import Entry, Journal
from fannet.certifying.outcomes import OPEN, Outcome, Outcomes
from fannet.certifying.prover import Prover
from fannet.certifying.search import Replay, search_rows
from fannet.engines.protocol import Engine, UnsafeSets
from fannet.engines.registry import open_engine
from fannet.errors import RefutedProofError
from fannet.regions.region import Region
from fannet.study.options import RunOptions
from fannet.study.study import Study

_LEVELS_ONLY = "-rungs"  # as journals spell it
_RECALLED_AT_ONCE = 256  # rows, each of which may bring a long proof


@dataclass(eq=False)
class Searcher:
    """Runs searches on the model of `study`, with its engine, timeout and seed."""

    study: Study
    engine: Engine
    journal: Journal | None = None
    cluster: Cluster | None = None

    @classmethod
    def local(cls, study: Study) -> "Searcher":
        options = study.options
        return cls(study, open_engine(options.engine, study.model.scorer, jobs=options.jobs))

    @property
    def searches_here(self) -> bool:
        """Whether every outcome comes from this process, and none from a cluster or an old run."""
        return self.cluster is None and not (self.journal and self.journal.entries)

    def search(
        self,
        region: Region,
        targets: Ints,
        rows: Ints,
        *,
        record: bool = False,
        points: bool = True,
        replay: Replay | None = None,
    ) -> Generator[Outcomes, None, None]:
        """As `search_rows`. Without `points`, the journal keeps only the levels that it finds."""
        if self.journal is None:
            yield from self._afresh(region, targets, rows, record, replay)
            return
        journal, timeout, inputs = self.journal, self.study.options.timeout, region.centre.shape[1]
        key = region.fingerprint(targets) + ("" if points else _LEVELS_ONLY)

        def recall(entry: Entry | None) -> Outcome | None:
            return entry and (journal.with_proof(entry) if record else entry.outcome)

        left, known = [], []
        for row in rows.tolist():
            entry = journal.entries.get((key, row))
            retry = entry and entry.outcome.status in OPEN and timeout > entry.timeout
            if outcome := recall(None if retry else entry):
                known.append(outcome)
            else:
                left.append(row)
            if len(known) == _RECALLED_AT_ONCE:
                yield Outcomes.of(known, inputs)
                known = []
        if known:
            yield Outcomes.of(known, inputs)
        if points and any((key, row) in journal.entries for row in rows.tolist()):
            logging.getLogger("fannet").info(
                f"Resuming: {len(rows) - len(left):,} of {len(rows):,} rows are in {journal.path}."
            )

        def merged(outcome: Outcome) -> Outcome:
            entry = journal.entries.get((key, outcome.row))
            if entry and _contradict(entry.outcome, outcome):
                raise RefutedProofError.about(self.study.model.name)
            return _further(recall(entry), outcome)

        afresh = self._afresh(region, targets, np.array(left, np.int64), record, replay)
        with closing(afresh) as search:
            for found in search:
                if any((key, row) in journal.entries for row in found.row.tolist()):
                    found = Outcomes.of(map(merged, found), inputs)
                journal.add(key, found, timeout, recorded=record, points=points)
                yield found

    def _afresh(
        self, region: Region, targets: Ints, rows: Ints, record: bool, replay: Replay | None
    ) -> Generator[Outcomes, None, None]:
        if self.cluster is not None and len(rows):
            return self.cluster.search(region, targets, rows, record=record)
        model, options = self.study.model, self.study.options
        unsafe = UnsafeSets.outscored(targets, len(model.classes))
        prover = Prover(self.engine, region, unsafe, options.seed, options.traits.real_only, record)
        return search_rows(model, prover, targets, rows, seconds=options.timeout, replay=replay)


@contextmanager
def open_searcher(study: Study, options: RunOptions) -> Iterator[Searcher]:
    """A searcher with the journal and the cluster that `options` ask for."""
    searcher = Searcher.local(study)
    with ExitStack() as stack:
        if options.scheduler is not None:
            searcher.cluster = stack.enter_context(closing(Cluster(options.scheduler, study)))
        if options.out is not None:
            searcher.journal = stack.enter_context(closing(Journal(options.out, study)))
        yield searcher


def _contradict(first: Outcome, second: Outcome) -> bool:
    """Whether either has a counterexample at a level that the other has proven."""
    proven = max(first.proven, second.proven)
    return any(found and found.level <= proven for found in (first.broken, second.broken))


def _further(before: Outcome | None, now: Outcome) -> Outcome:
    """A retry that stays open, as on a busier machine, does not lose what was proven before."""
    if before is None or now.status not in OPEN or now.proven >= before.proven:
        return now
    return before
