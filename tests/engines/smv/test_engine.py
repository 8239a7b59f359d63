import sys

import pytest

from fannet.engines.protocol import Answer, Query
from fannet.engines.smv import engine
from tests.engines.corpus import CANCELLING, DISTANCE, at_most, box

pytest_plugins = ["tests.nusmv"]

NEEDS_SOLVER = Query(box([0], 1, 4), at_most(0))
HOLDS = "-- no counterexample found with bound 0"


def reply_of(network, query):
    return dict(engine.SmvEngine(network).decide_each([query]))[0]


def test_traces_that_only_rounding_makes_unsafe_are_excluded(nusmv):
    reply = reply_of(DISTANCE, Query(box([0], 1, 4), at_most(0.5 - 1e-9)))
    assert reply.answer is Answer.PROVEN
    assert reply.solver_calls == 3  # 0 and 1, and then the proof


def test_real_noise_stays_open(nusmv):
    reply = reply_of(CANCELLING, NEEDS_SOLVER._replace(box=box([0], 1, 4, grid=False)))
    assert reply.answer is Answer.UNKNOWN
    assert "whole steps" in reply.reason


@pytest.mark.parametrize(
    "code",
    [
        "pass",
        "print('syntax error')",
        f"print({HOLDS!r}); raise SystemExit(1)",
        f"import os; print({HOLDS!r}, flush=True); os.kill(os.getpid(), 9)",
        "print('-- specification G x is false')",
        "print('-- specification G x is false\\n  steps0 = 99')",
        "print('-- specification G x is false\\n  steps0 = 1')",
    ],
)
def test_a_broken_checker_gives_no_answer(monkeypatch, code):
    monkeypatch.setattr(engine, "require_nusmv", lambda: [sys.executable, "-S", "-c", code])
    reply = reply_of(CANCELLING, NEEDS_SOLVER)
    assert reply.answer is Answer.UNKNOWN
    assert reply.reason.startswith("NuSMV failed")
