"""Files that earlier releases wrote still open, and today's files still have their keys."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import fannet
from fannet.auditing.report.folder import write_report
from fannet.certifying import searcher
from fannet.model.model import Model
from tests.certifying.certificates.editing import members_of

STORED = Path(__file__).parent / "fixtures" / "formats" / "1"
FILES = STORED / "model.onnx", STORED / "test.csv"
FAMILIES = STORED.with_name("2") / "families"
AUDIT = {"max_noise": 25, "group": "mean_texture:19", "jobs": 1}


def stored(name):
    return json.loads((STORED / name).read_text("utf-8"))


def keys(record, path=""):
    """The place of every key in a JSON value."""
    if isinstance(record, list):
        return {place for item in record for place in keys(item, f"{path}[]")}
    items = record.items() if isinstance(record, dict) else ()
    return {path}.union(*(keys(value, f"{path}.{key}") for key, value in items))


@pytest.fixture
def resumed(request, tmp_path):
    """A folder with a stored journal."""
    folder = STORED.with_name(getattr(request, "param", "1"))
    shutil.copy(next(folder.glob("*.journal")), tmp_path)
    return tmp_path


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_the_certificate_checks(version):
    path = STORED.with_name(str(version)) / "run.cert"
    assert json.loads(members_of(path)["claim.json"])["format"] == version
    then, now = stored("check.json"), fannet.check(path, *FILES).to_dict()
    assert now["passed"]
    assert now["confirmed"]["rows"] == then["confirmed"]["rows"]
    assert keys(then) <= keys(now)
    for count in ("proofs", "counterexamples"):
        assert now[count] == then[count]


@pytest.mark.parametrize("version", ["3", "4"])
def test_a_certificate_of_a_kernel_machine_checks(version):
    """The Taylor bounds of format 3 have no checker, so its claims are proven again."""
    path, model = STORED.with_name(version) / "rbf.cert", STORED.with_name("3") / "rbf.onnx"
    result = fannet.check(path, model, FAMILIES / "rows.csv").to_dict()
    assert result["passed"]
    assert version == "4" or result["proven_again"]["tolerances"]


@pytest.mark.parametrize(
    ("resumed", "folder"), [("1", "1"), ("2", "2"), ("3", "2")], indirect=["resumed"]
)
def test_the_journal_gives_the_result_and_the_proofs(resumed, folder):
    result = fannet.certify(*FILES, max_noise=25, out=resumed, certificate=resumed / "run.cert")
    then, now = stored(f"../{folder}/tolerance.json"), result.to_dict()
    assert keys(then) <= keys(now)
    for key in ("status", "tolerance", "tolerance_at_most"):
        assert [row[key] for row in then["rows"]] == [row[key] for row in now["rows"]]
    assert len(list(resumed.glob("*.journal"))) == 1
    assert fannet.check(resumed / "run.cert", *FILES)


def test_a_journal_of_the_same_reading_spares_the_search(tmp_path, monkeypatch):
    def no_rows(model, region, targets, rows, *_, **__):
        assert not len(rows)
        yield from ()

    path = shutil.copy(next(STORED.with_name("2").glob("*.journal")), tmp_path)
    reading = json.loads(Path(path).read_bytes().splitlines()[1][9:])["reading"]
    monkeypatch.setattr(Model, "reading_key", reading)
    monkeypatch.setattr(searcher, "search_rows", no_rows)
    then = stored("../2/tolerance.json")["rows"]
    now = fannet.certify(*FILES, max_noise=25, out=tmp_path).to_dict()["rows"]
    assert all(a.items() <= b.items() for a, b in zip(then, now, strict=True))


def test_the_audits_files_keep_their_keys_and_columns(resumed):
    write_report(fannet.audit(*FILES, **AUDIT, out=resumed), resumed)
    now = json.loads((resumed / "audit.json").read_text("utf-8"))
    first, second = stored("audit.json"), stored("../2/audit.json")
    assert (first["format"], second["format"], now["format"]) == (1, 2, 2)
    assert keys(first) <= keys(second) <= keys(now)
    assert now["verdict"].keys() - first["verdict"].keys() == {"baseline"}
    for gap in ("class_gap", "class_gap_among_correct"):
        sizes = ([level["gap"] for level in each[gap]["by_level"]] for each in (first, now))
        assert next(sizes) == next(sizes)
    for name in ("rows.csv", "counterexamples.csv"):
        then, now = pd.read_csv(STORED / name), pd.read_csv(resumed / name)
        assert set(then) <= set(now)
        assert then.row.equals(now.row)


def test_the_result_of_rebalance_keeps_its_keys():
    options = {"inputs": "a,b,c", "max_noise": 10, "jobs": 1}
    now = fannet.rebalance(FAMILIES / "relu.onnx", FAMILIES / "train.csv", **options).to_dict()
    then = stored("../2/rebalance.json")
    assert then["format"] == now["format"] == 2
    assert keys(then) <= keys(now)
    assert then["before"]["certified"] == now["before"]["certified"]


@pytest.mark.parametrize(
    ("command", "model", "table"),
    [("prove", "forest.onnx", "train.csv"), ("predict", "relu.onnx", "rows.csv")],
)
def test_the_certificates_of_claims_and_of_answers_check(command, model, table):
    path = STORED.with_name("3") / f"{command}.cert"
    result = fannet.check(path, FAMILIES / model, FAMILIES / table).to_dict()
    assert result["passed"]
    assert result["proofs"]


@pytest.mark.parametrize(
    ("command", "model", "table", "options"),
    [
        ("prove", "forest.onnx", "train.csv", {"rises": "a", "ignores": "c"}),
        ("predict", "relu.onnx", "rows.csv", {"at": 5}),
        ("specify", "linear.onnx", "train.csv", {}),
    ],
)
def test_a_result_of_format_1_keeps_its_keys(command, model, table, options):
    run = getattr(fannet, command)
    now = run(FAMILIES / model, FAMILIES / table, inputs="a,b,c", jobs=1, **options).to_dict()
    then = stored(f"../3/{command}.json")
    assert then["format"] == now["format"] == 1
    assert keys(then) <= keys(now)
