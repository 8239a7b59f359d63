import json
import shlex

import onnx
import pytest

from fannet.certifying.tolerance import AUDIT_FILES
from tests import scales
from tests.auditing import clinic


@pytest.fixture
def files(tmp_path):
    onnx.save(scales.model(), tmp_path / "model.onnx")
    rows = clinic.rows(21, 9, "A") + clinic.rows(21, 3, "B")
    clinic.table(rows).to_csv(tmp_path / "rows.csv", index=False)
    return tmp_path / "model.onnx", tmp_path / "rows.csv", "--max-noise", 10


def test_one_screen_gives_the_answer_then_the_verdicts_and_full_gives_the_rest(fannet, files):
    brief, full = (
        fannet("audit", *files, "--group", "site", "--at", 5, *more) for more in ([], ["--full"])
    )
    order = ["Noise harms “site B”", "42 of 84 right answers (50%) can turn wrong", "Sensitivity"]
    order += ["Noisy", "Whom does the model get wrong anyway?"]
    assert sorted(order, key=brief.words.index) == order
    assert len(brief.out.splitlines()) <= 35
    order += ["PPV", "What was checked", "Appendix", "B_R"]
    assert sorted(order, key=full.words.index) == order


@pytest.mark.parametrize(
    ("content", "told"),
    [(None, "cannot read it"), (b"\xff\xfe", "plain text"), (b"a" * 100_001, "100,000 characters")],
    ids=["absent", "not text", "too long"],
)
def test_a_bad_about_file_is_refused_first(fannet, files, tmp_path, content, told):
    if content:
        (tmp_path / "about.txt").write_bytes(content)
    run = fannet("audit", *files, "--about", tmp_path / "about.txt", "--out", tmp_path / "out")
    assert (run.status, told in run.err, (tmp_path / "out").exists()) == (2, True, False)


def test_the_about_file_is_never_replaced(fannet, files, tmp_path):
    about = tmp_path / "out" / "report.html"
    about.parent.mkdir()
    about.write_text("mine")
    assert fannet("audit", *files, "--about", about, "--out", about.parent).status == 2
    assert about.read_text() == "mine"


def test_group_repeats_and_keeps_its_commas(fannet, files):
    run = fannet("audit", *files, "--group", "site", "--group", "a:95,105", "--json")
    columns = [grouping["columns"] for grouping in json.loads(run.out)["groups"]]
    assert columns == [[{"name": "site", "cuts": []}], [{"name": "a", "cuts": [95, 105]}]]


@pytest.mark.parametrize(("at", "status"), [(3, 0), (4, 1)])
def test_the_gate_sets_the_status_and_the_report_is_still_written(
    fannet, files, tmp_path, at, status
):
    options = (
        "--group",
        "site",
        "--at",
        at,
        "--require-gap",
        "10%",
        "--out",
        tmp_path / "new" / "out",
    )
    run = fannet("audit", *files, *options, "--json")
    assert (run.status, json.loads(run.out)["gate"]["passed"]) == (status, not status)
    assert json.loads((tmp_path / "new/out/audit.json").read_text()) == json.loads(run.out)
    assert ("FAILED" in (tmp_path / "new/out/report.html").read_text("utf-8")) == bool(status)


def test_min_group_reaches_the_gate_and_is_refused_where_it_would_do_nothing(fannet, files):
    group, gate, least = ("--group", "site"), ("--require-gap", 1), ("--min-group", 22)
    assert fannet("audit", *files, *group, *gate).status == 0
    assert fannet("audit", *files, *group, *gate, *least).status == 1
    for given, missing in [(group, "--require"), (gate, "--group")]:
        run = fannet("audit", *files, *given, *least)
        assert run.status == 2
        assert f"Add {missing}" in run.err


def test_counts_and_detector_reach_the_result(fannet, files):
    run = fannet("audit", *files, "--counts", "sampled", "--detector", "fgsm", "--json")
    bias = json.loads(run.out)["bias"]
    assert (bias["method"], bias["detector"]) == ("sampled", "fgsm")


def test_an_input_is_never_replaced(fannet, files, tmp_path):
    before = files[1].read_bytes()
    run = fannet("audit", *files, "--out", tmp_path)
    assert run.status == 2
    assert "is an input of this run" in run.err
    assert files[1].read_bytes() == before
    assert not (tmp_path / "report.html").exists()


def test_a_file_is_not_a_folder(fannet, files):
    run = fannet("audit", *files, "--out", files[0] / "out")
    assert (run.status, run.out) == (2, "")
    assert "--out names a folder" in run.err


def test_the_demo_writes_its_report(fannet, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    words = fannet("demo", "--max-noise", 100).words
    assert all(told in words for told in ("1× the stated error", "for “sex female”", "by age"))
    assert "Example only" in (tmp_path / "fannet-demo" / "report.html").read_text("utf-8")
    written = {
        path.name for path in (tmp_path / "fannet-demo").iterdir() if path.suffix != ".journal"
    }
    assert written == set(AUDIT_FILES)


def test_require_repeats_beside_the_older_option(fannet, files):
    given = (*files, "--group", "site", "--at", 5, "--positive", "right", "--require-gap", 1)
    assert fannet("audit", *given, "--require", "loss<=100%").status == 0
    run = fannet("audit", *given, "--require", "npv>=40%", "--require", "loss<=100%")
    assert (run.status, run.words.count("Passed:")) == (1, 2)
    assert "site B 0 of 21 (0%) 21 of 21 (100%)" in run.words
    run = fannet("audit", *given, "--require", "npv")
    assert (run.status, run.out, "in quotes" in run.err) == (2, "", True)


def test_the_command_that_the_page_gives_checks_its_certificate(fannet, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(scales.model(), "model.onnx")
    clinic.table(clinic.rows(2, 3)).drop(columns="site").to_csv("rows.csv", index=False)
    files = tmp_path / "model.onnx", tmp_path / "rows.csv"
    words = fannet("audit", *files, "--max-noise", 5, "--certificate", tmp_path / "a b.cert").words
    command = shlex.split(words.split("To check it: fannet")[1])[:4]
    assert command[1] == "a b.cert" and fannet(*command).status == 0
