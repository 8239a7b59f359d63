"""Planting outcomes that the search would not give."""

from fannet.certifying import searcher
from fannet.certifying.outcomes import Outcomes
from fannet.certifying.result import gather, unsearched


def batch_of(study, *each):
    return Outcomes.of(each, study.model.scorer.inputs)


def result_with(study, each):
    """The result of a study whose correct rows have these outcomes."""
    outcomes, given = unsearched(study), batch_of(study, *each)
    outcomes.put(given.row, given)
    return gather(study, outcomes)


def rewriting(monkeypatch, change):
    """Pass each outcome of every search through `change`."""
    search = searcher.search_rows

    def mistaken(*given, **options):
        for found in search(*given, **options):
            yield Outcomes.of(map(change, found), found.point.shape[1])

    monkeypatch.setattr(searcher, "search_rows", mistaken)
