"""Where a study's searches run, here or on a cluster, and which rows a journal spares them."""

import logging
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

import numpy as np

from fannet.analysis.cluster import Cluster
from fannet.analysis.journal import Entry, Journal, search_key
from fannet.analysis.options import RunOptions
from fannet.analysis.outcome import Outcome, Status
from fannet.analysis.search import search_rows
from fannet.analysis.study import Study
from fannet.arrays import Ints
from fannet.engines.protocol import Engine
from fannet.engines.registry import open_engine
from fannet.errors import RefutedProofError
from fannet.noise import Ladder

_OPEN = (Status.TIMEOUT, Status.UNKNOWN)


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
        return cls(study, open_engine(options.engine, study.classifier.network, jobs=options.jobs))

    def search(
        self,
        ladder: Ladder,
        targets: Ints,
        rows: Ints,
        *,
        record: bool = False,
        points: bool = True,
    ) -> Generator[Outcome, None, None]:
        """As `search_rows`. Without `points`, the journal keeps only the rungs that it finds."""
        if self.journal is None:
            yield from self._afresh(ladder, targets, rows, record)
            return
        journal, timeout = self.journal, self.study.options.timeout
        key = search_key(ladder, targets) + ("" if points else "-rungs")

        def recall(entry: Entry | None) -> Outcome | None:
            return entry and (journal.with_proof(entry) if record else entry.outcome)

        left = []
        for row in rows.tolist():
            entry = journal.entries.get((key, row))
            retry = entry and entry.outcome.status in _OPEN and timeout > entry.timeout
            if known := recall(None if retry else entry):
                yield known
            else:
                left.append(row)
        if points and any((key, row) in journal.entries for row in rows.tolist()):
            logging.getLogger("fannet").info(
                f"Resuming: {len(rows) - len(left):,} of {len(rows):,} rows are in {journal.path}."
            )
        with closing(self._afresh(ladder, targets, np.array(left, np.int64), record)) as found:
            for outcome in found:
                entry = journal.entries.get((key, outcome.row))
                if entry and _contradict(entry.outcome, outcome):
                    raise RefutedProofError.about(self.study.classifier.name)
                outcome = _further(recall(entry), outcome)
                kept = outcome if points else _without_points(outcome)
                journal.add(key, kept, timeout, recorded=record)
                yield outcome

    def _afresh(
        self, ladder: Ladder, targets: Ints, rows: Ints, record: bool
    ) -> Generator[Outcome, None, None]:
        if self.cluster is not None and len(rows):
            return self.cluster.search(ladder, targets, rows, record=record)
        study, options = self.study, self.study.options
        problem = (study.classifier, ladder, targets, rows, self.engine)
        return search_rows(*problem, seconds=options.timeout, seed=options.seed, record=record)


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
    """Whether either has a counterexample at a rung that the other has proven."""
    proven = max(first.proven, second.proven)
    return any(found and found.rung <= proven for found in (first.broken, second.broken))


def _further(before: Outcome | None, now: Outcome) -> Outcome:
    """A retry that stays open, as on a busier machine, does not lose what was proven before."""
    if before is None or now.status not in _OPEN or now.proven >= before.proven:
        return now
    return before


def _without_points(outcome: Outcome) -> Outcome:
    broken = outcome.broken and outcome.broken._replace(point=np.zeros(0))
    return outcome._replace(broken=broken, close=None)
