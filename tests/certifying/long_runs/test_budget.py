"""The schedule, on an engine that needs a stated time for each level and a clock that it moves."""

import json
from contextlib import closing

import numpy as np
import pytest

import fannet as api
from fannet.certifying import budget as budgets
from fannet.certifying import searcher
from fannet.certifying.budget import Budget
from fannet.certifying.outcomes import Status
from fannet.engines.protocol import Answer, Engine, Replies
from fannet.study.options import Options
from tests import scales

CHEAP = 2  # the highest level that screening proves


class Slow(Engine):
    """The true engine, but a proof above `CHEAP` takes `2 ** level` milliseconds."""

    attack_first, jobs = True, 1

    def __init__(self):
        self.now, self.asked, self.interrupt_after = 0.0, [], None

    def open(self, engine):
        self.engine = engine
        return self

    def warm_up(self):
        self.engine.warm_up()

    def attack(self, *given):
        return self.engine.attack(*given)

    def screen(self, queries, stop):
        replies = self.engine.screen(queries, stop)
        replies.answer[levels_of(queries) > CHEAP] = Answer.TIMEOUT
        return replies

    def decide(self, queries):
        for position, level in enumerate(levels_of(queries)):
            if len(self.asked) == self.interrupt_after:
                self.interrupt_after = None
                raise KeyboardInterrupt
            self.asked.append(level)
            one, needed = queries.take([position]), 2.0**level / 1000
            replies = Replies.open(*one.boxes.centre.shape)
            if needed <= one.seconds[0]:
                with closing(self.engine.decide(one)) as decided:
                    replies = next(decided)[1]
            replies.seconds[0] = min(needed, one.seconds[0])
            self.now += replies.seconds[0]
            yield np.array([position]), replies


def levels_of(queries):
    boxes = queries.boxes
    return np.rint(100 * (boxes.upper / boxes.centre - 1).max(axis=1)).astype(int)


@pytest.fixture
def slow(monkeypatch):
    engine, open_engine = Slow(), searcher.open_engine
    monkeypatch.setattr(searcher, "open_engine", lambda *a, **k: engine.open(open_engine(*a, **k)))
    monkeypatch.setattr(budgets, "perf_counter", lambda: engine.now)
    return engine


def proven(**options):
    return api.certify(scales.model(), scales.frame(), **options).figures.proven


@pytest.fixture(scope="module")
def truth():
    return proven()


@pytest.mark.parametrize(
    ("given", "limits"),
    [
        ({}, (np.inf, 120)),
        ({"timeout": 5}, (5, np.inf)),
        ({"budget": 0}, (np.inf, 0)),
        ({"timeout": 5, "budget": 9}, (5, 9)),
    ],
)
def test_a_timeout_alone_lifts_the_default_budget(given, limits):
    options = Options.of(**given)
    assert (options.timeout, options.budget) == limits


def test_a_share_leaves_what_it_does_not_use_and_only_spending_counts(slow):
    whole = Budget(100)
    part = whole.share(1 / 4)
    slow.now += 50
    with part.spending():
        slow.now += 10
    assert (part.left, whole.left, whole.share(1 / 2).left) == (15, 90, 45)


@pytest.mark.parametrize("limit", [{"budget": 0}, {"timeout": 1e-9}])
def test_with_no_time_every_row_has_its_cheap_bound(truth, slow, limit):
    assert proven(**limit).tolist() == np.minimum(truth, CHEAP).tolist()
    assert not slow.asked


@pytest.mark.parametrize("seconds", [0.1, 1, 30, 1000])
def test_the_budget_is_kept_and_buys_levels(truth, slow, seconds):
    found = proven(budget=seconds)
    assert slow.now <= seconds + 1e-9
    assert (found <= truth).all()
    affordable = int(np.log2(1000 * seconds / 40))
    assert (found >= np.minimum(truth, affordable)).all()


@pytest.mark.parametrize(
    "limit", [{"budget": np.inf}, {"timeout": 1e12}, {"budget": 1e12, "at": 5}]
)
def test_with_time_enough_the_schedule_changes_no_row(truth, slow, limit):
    assert proven(**limit).tolist() == truth.tolist()


def test_the_expected_level_is_settled_first(truth, slow):
    found = proven(budget=0.3, at=5)
    assert slow.asked[: (truth >= 5).sum()] == [5] * (truth >= 5).sum()
    assert ((found >= 5) == (truth >= 5)).all()


def test_a_rerun_goes_on_from_the_journalled_bounds(truth, slow, tmp_path):
    first = proven(budget=2, out=tmp_path, certificate=tmp_path / "first.cert")
    assert CHEAP < first.max() < truth.max()
    assert proven(budget=0, out=tmp_path, certificate=tmp_path / "a.cert").tolist() == list(first)
    assert api.check(tmp_path / "a.cert", scales.model(), scales.frame())
    slow.asked.clear()
    assert proven(budget=np.inf, out=tmp_path).tolist() == truth.tolist()
    assert min(slow.asked) > first[first < truth].min()


def test_progress_counts_each_row_once(slow):
    told = []
    proven(budget=1, progress=lambda *both: told.append(both))
    assert told == sorted(told)
    assert (told[0], told[-1]) == ((0, 4), (4, 4))


def test_an_audit_keeps_one_budget_for_all_its_searches(slow):
    api.audit(scales.model(), scales.frame(), budget=5, counts="sampled")
    assert 4 < slow.now <= 5 + 1e-9


def test_in_python_ctrl_c_is_raised_and_the_bounds_are_journalled(slow, tmp_path):
    slow.interrupt_after = 8
    with pytest.raises(KeyboardInterrupt):
        proven(out=tmp_path)
    assert proven(budget=0, out=tmp_path).max() > CHEAP


@pytest.mark.parametrize("command", ["tolerance", "audit"])
def test_ctrl_c_reports_what_is_known(slow, tmp_path, capsys, command):
    from fannet.cli import main

    model, data, out = tmp_path / "m.onnx", tmp_path / "t.csv", tmp_path / "out"
    model.write_bytes(scales.model().SerializeToString())
    scales.frame().to_csv(data, index=False)
    slow.interrupt_after = 8
    with pytest.raises(SystemExit, match="130"):
        main([command, str(model), str(data), "--out", str(out)])
    assert len(slow.asked) == 8
    assert "UNFINISHED" in capsys.readouterr().out
    record = json.loads((out / f"{command}.json").read_text())
    assert record["unfinished"]
    assert any(
        row["status"] == Status.TIMEOUT and row["tolerance"] > CHEAP for row in record["rows"]
    )
    if command == "audit":
        assert "UNFINISHED" in (out / "report.html").read_text()
