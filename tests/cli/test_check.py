import json
import subprocess
import sys

import pytest

from fannet.certifying import tolerance
from fannet.engines.native.engine import NativeEngine
from fannet.engines.protocol import Answer, Reply
from tests.certifying.test_cross_check import always

ENGINES_IMPORTED = """
import sys
from fannet.cli import main
try:
    main(sys.argv[1:])
finally:
    loaded = {name for name in sys.modules if name.startswith(("fannet.engines.", "z3"))}
    print(sorted(loaded - {"fannet.engines.registry", "fannet.engines.protocol"}))
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.cert"


@pytest.mark.parametrize("command", ["tolerance", "audit"])
def test_the_claim_is_printed(fannet, scales_files, path, command):
    options = ("--features", "a", "--grid", "--threshold", 0.5, "--max-noise", 30)
    assert fannet(command, *scales_files, *options, "--certificate", path).status == 0
    run = fannet("check", path, *scales_files)
    assert run.status == 0
    for part in ("±30% of each value, on whole steps only", "Noisy a ", "above 0.5", "in float32"):
        assert part in run.words


def test_no_engine_is_imported(fannet, scales_files, path):
    fannet("tolerance", *scales_files, "--certificate", path)
    command = [sys.executable, "-c", ENGINES_IMPORTED, "check", path, *scales_files]
    run = subprocess.run(command, capture_output=True, text=True)
    assert (run.returncode, run.stdout.splitlines()[-1]) == (0, "[]")


def test_a_solvers_proofs_are_unchecked(fannet, scales_files, path):
    assert (
        "unchecked" in fannet("tolerance", *scales_files, "--engine=smt", "--certificate", path).err
    )
    run = fannet("check", path, *scales_files, "--json")
    record = json.loads(run.out)
    assert (run.status, record["counterexamples"], record["claim"]["arithmetic"]) == (1, 3, "real")
    assert [fault["row"] for fault in record["faults"] if fault["unchecked"]] == [0, 1, 2, 4]


def test_an_unsound_engine_is_caught(fannet, scales_files, path, monkeypatch):
    always(monkeypatch, NativeEngine, Reply(Answer.PROVEN, proof=b""))
    monkeypatch.setattr(tolerance, "check_proofs", lambda *_, **__: None)  # the search's own guard
    assert fannet("tolerance", *scales_files, "--certificate", path).status == 0
    run = fannet("check", path, *scales_files)
    assert run.status == 1
    assert "Row 0 (line 2): The proof at ±40% fails" in run.words


def test_what_is_no_certificate_is_bad_input(fannet, scales_files, path):
    for other, cause in [(path, "cannot be read"), (scales_files[1], "not a valid certificate")]:
        run = fannet("check", other, *scales_files)
        assert (run.status, run.out) == (2, "")
        assert cause in run.err


def test_a_certificate_replaces_no_input_and_no_other_output(fannet, scales_files, tmp_path):
    before = scales_files[1].read_bytes()
    for target in (scales_files[1], tmp_path / "out" / "tolerance.json", scales_files[1] / "x"):
        options = ("--certificate", target, "--out", tmp_path / "out")
        assert fannet("tolerance", *scales_files, *options).status == 2
    assert scales_files[1].read_bytes() == before
    assert not (tmp_path / "out").exists()
