import json

import pytest

from fannet.engines.native.engine import NativeEngine
from fannet.engines.protocol import Answer, Reply
from tests.certifying.test_cross_check import always

pytestmark = pytest.mark.parametrize("command", ["tolerance", "audit"])


def test_agreement_is_reported(fannet, scales_files, command):
    run = fannet(command, *scales_files, "--cross-check", "smt")
    assert run.status == 0
    assert "confirms 7 of the 7" in run.words


def test_a_contradiction_is_loud_everywhere(fannet, scales_files, tmp_path, monkeypatch, command):
    # As if the false proof failed only where the agreement check does not look.
    monkeypatch.setattr("fannet.certifying.tolerance.check_proofs", lambda *given, real: None)
    always(monkeypatch, NativeEngine, Reply(Answer.PROVEN))
    run = fannet(
        command, *scales_files, "--cross-check", "smt", "--json", "--out", tmp_path / "out"
    )
    assert (run.status, json.loads(run.out)["cross_check"]["passed"]) == (1, False)
    written = tmp_path / "out" / ("report.html" if command == "audit" else "tolerance.json")
    assert "CROSS-CHECK FAILED" in run.err
    assert "CROSS-CHECK FAILED" in written.read_text("utf-8")


def test_a_second_engine_that_cannot_serve_is_refused_first(
    fannet, scales_files, tmp_path, command
):
    options = ("--engine", "smt", "--cross-check", "smt", "--out", tmp_path / "out")
    assert fannet(command, *scales_files, *options).status == 2
    assert not (tmp_path / "out").exists()
