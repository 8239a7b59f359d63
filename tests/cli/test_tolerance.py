import json
import shlex

import onnx
import pytest

from fannet import certify
from tests import scales


def test_the_summary_tells_the_story(fannet, scales_files):
    run = fannet("tolerance", *scales_files, "--at", 10)
    assert run.status == 0
    for told in [
        "4 of 5 rows are right without noise (80%)",
        "noise up to ±7% of each value",
        "left 2 of 3 2 of 3 are provably right (66.6%) ±13%",
        "Row 1 (line 3), class right: tolerance ±7%. At ±8% these values get class left:",
        "matched by name",
    ]:
        assert told in run.words


def test_json_is_the_python_result(fannet, scales_files):
    run = fannet("tolerance", *scales_files, "--json", "--grid", "--step", "2.5", "--jobs", 1)
    assert json.loads(run.out) == certify(*scales_files, grid=True, step=2.5, jobs=1).to_dict()


def test_grid_results_say_so(fannet, scales_files):
    assert "±7%, on whole steps only" in fannet("tolerance", *scales_files, "--grid").words


def test_a_list_option_can_be_repeated(fannet, scales_files):
    run = fannet("tolerance", *scales_files, "--json", "--features", "a", "--features", "b")
    assert json.loads(run.out)["features"] == ["a", "b"]


@pytest.mark.parametrize(("share", "status"), [("0.5", 0), ("60%", 1)])
def test_the_gate_sets_the_status(fannet, scales_files, share, status):
    gate = ("--at", 10, "--require-certified", share)
    assert fannet("tolerance", *scales_files, *gate).status == status
    run = fannet("tolerance", *scales_files, *gate, "--json")
    assert (run.status, json.loads(run.out)["gate"]["passed"]) == (status, not status)


def test_names_cannot_steer_the_terminal(fannet, scales_files):
    model, data = scales_files
    onnx.save(scales.model(names=None), model)
    data.write_text("[red]a[/red],\x1b[2Jb,label\n130,100,left\n")
    out = fannet("tolerance", model, data).out
    assert "[red]a[/red] and \\x1b[2Jb" in out
    assert "\x1b" not in out


def test_a_second_ctrl_c_ends_with_one_line(fannet, scales_files, monkeypatch):
    def interrupted(*arguments, **options):
        raise KeyboardInterrupt

    monkeypatch.setattr("fannet.certifying.searcher.search_rows", interrupted)
    monkeypatch.setattr("fannet.certifying.tolerance.check_proofs", interrupted)
    status, out, err = fannet("tolerance", *scales_files)
    assert (status, out, err.splitlines()[1:]) == (130, "", ["Interrupted."])


@pytest.mark.parametrize("case", ["iris", "leukemia"])
def test_published_tables_work_with_what_the_first_error_suggests(fannet, reference, case):
    folder = reference / "cases" / case
    command = ("tolerance", folder / "model.onnx", folder / "test-as-published.csv", "--json")
    message = fannet(*command).err
    suggested = shlex.split(message[message.index(" --") :].rstrip(".\n"))
    rows = json.loads(fannet(*command, *suggested).out)["rows"]
    expected = json.loads((folder / "expected.json").read_text())["tolerance"]
    assert [row["tolerance"] for row in rows] == expected
