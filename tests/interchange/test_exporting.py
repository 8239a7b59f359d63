"""Exported files in the outside tools. Row 1 of `scales` has a tolerance of 7%."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import onnx
import pandas as pd
import pytest
import z3

import fannet
from fannet.errors import InputError
from fannet.files import bundled_folder
from fannet.interchange.exporting import FORMATS, export
from fannet.interchange.verifying import verify
from tests import scales
from tests.nusmv import check_model
from tests.prerequisites import require

pytest_plugins = ["tests.nusmv"]

IRIS = [bundled_folder("models") / "iris" / name for name in ("model.onnx", "test.csv")]
EXPORTS = Path(__file__).parents[1] / "fixtures" / "exports"


@pytest.fixture(scope="module")
def levels():
    """Settings for a row of Iris at its last safe level and at its first broken one."""
    rows = fannet.certify(*IRIS, jobs=1).to_dict()["rows"]
    row = min((row for row in rows if row["tolerance"]), key=lambda row: row["tolerance"])
    return [{"row": row["row"], "level": row["tolerance"] + more} for more in (0, 1)]


def z3_answer(text):
    solver = z3.Solver()
    solver.from_string(text)
    return str(solver.check())


def test_z3_gives_the_same_verdict(levels):
    assert [z3_answer(export(*IRIS, format="smt2", **at)) for at in levels] == ["unsat", "sat"]


@pytest.mark.parametrize("grid", [False, True])
def test_only_a_grid_keeps_to_whole_steps(grid):
    text = export(scales.model(), scales.frame(), row=1, level=7, format="smt2", grid=grid)
    assert (z3_answer(text), "QF_LIRA" in text) == ("unsat", grid)


def test_nusmv_gives_the_same_verdict(levels, nusmv, tmp_path):
    outputs = []
    for at in levels:
        export(*IRIS, format="smv", out=tmp_path / "query.smv", **at)
        outputs.append(check_model(nusmv, tmp_path / "query.smv"))
    assert outputs[0].count("no counterexample found") == 2
    assert re.search("G !must_be_unsafe +is false", outputs[1])


MARABOU = shutil.which("Marabou", path=Path(sys.executable).parent)


def test_marabou_gives_the_same_verdict(levels, tmp_path):
    require(MARABOU, "maraboupy is not installed")
    network, query = tmp_path / "scores.onnx", tmp_path / "query.vnnlib"
    for at, expected in zip(levels, ["unsat", "sat"], strict=True):
        export(*IRIS, format="vnnlib", out=query, network=network, **at)
        run = subprocess.run([MARABOU, network, query], capture_output=True, text=True)
        assert expected in run.stdout.splitlines()


@pytest.mark.parametrize(
    ("name", "plain"),
    [("pt_legacy_sigmoid", False), ("pt_legacy_batch1", False), ("sk_minmax_mlp", True)],
)
def test_a_property_reads_back_with_the_same_verdict(name, plain, tmp_path):
    files = EXPORTS / name / "model.onnx", EXPORTS / name / "test.csv"
    rows = fannet.certify(*files, jobs=1, noise="range").to_dict()["rows"]
    row = next(row for row in rows if row["counterexample"] and row["tolerance"])
    network = tmp_path / "scores.onnx" if plain else None
    settings = {"row": row["row"], "noise": "range", "format": "vnnlib", "network": network}
    for more, expected in enumerate(["unsat", "sat"]):
        export(*files, level=row["tolerance"] + more, out=tmp_path / "p", **settings)
        assert verify(network or files[0], tmp_path / "p", jobs=1).answer == expected


def test_the_nuxmv_model_says_what_the_smt_one_does(levels):
    """z3 reads the model's expressions, so that this needs no nuXmv."""
    for at, expected in zip(levels, [z3.unsat, z3.sat], strict=True):
        text = re.sub(r"--.*", "", export(*IRIS, format="nuxmv", **at))
        text = re.sub(r"f'(\d+/\d+)", r"z3.RealVal('\1')", text)
        text = re.sub(r"case (.*) : (.*); TRUE : (.*); esac", r"z3.If(\1, \2, \3)", text)
        names = {"z3": z3} | {x: z3.Real(x) for x in re.findall(r"(\w+) : real;", text)}
        solver = z3.Solver()
        for line in re.findall(r"INIT (.*)", text):
            solver.add(*(eval(part, names) for part in line.split(" & ")))
        for name, expression in re.findall(r"(\w+) :=([^;]*);", text):
            names[name] = eval(f"({expression})", names)
        assert solver.check(names["unsafe"]) == expected


@pytest.mark.parametrize("form", FORMATS)
def test_names_change_nothing_but_comments(form):
    def code(names, classes):
        frame = scales.frame().rename(columns=dict(zip("ab", names, strict=True)))
        frame["label"] = frame["label"].map(dict(zip(scales.CLASSES, classes, strict=True)))
        text = export(scales.model(names, classes), frame, row=1, level=8, format=form)
        assert text.isascii()
        return [line for line in text.splitlines() if not line.startswith((";", "--"))]

    names = ['a) "b" \'c\n(assert false) {{ 1 }}', "esac;\rINIT FALSE --/ größe\u2028x"]
    assert code(names, ["MODULE\nmain", "|(exit)"]) == code(["a", "b"], scales.CLASSES)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("sk_mlp_tanh", {"format": "smt2"}, "has a Tanh layer"),
        ("sk_minmax_mlp", {"format": "vnnlib"}, "Add --network"),
        ("sk_minmax_mlp", {"format": "vnnlib", "grid": True}, "no whole steps"),
        ("sk_minmax_mlp", {"format": "smv", "level": 2.5}, "--level 2.5 is not a whole number"),
        ("sk_minmax_mlp", {"format": "smt2", "level": -1}, "--level takes a number above 0"),
        ("sk_minmax_mlp", {"format": "smt2", "row": 30}, "has rows 0 to 29"),
        ("sk_minmax_mlp", {"format": "lp"}, "--format takes one of"),
    ],
)
def test_what_cannot_be_written_is_refused_with_the_reason(name, settings, message):
    rows = pd.read_csv(EXPORTS / name / "test.csv")
    with pytest.raises(InputError, match=message):
        export(EXPORTS / name / "model.onnx", rows, **{"row": 0, "level": 5, **settings})


@pytest.mark.parametrize("option", ["out", "network"])
def test_an_input_is_never_overwritten(option, tmp_path):
    onnx.save(scales.model(), path := tmp_path / "model.onnx")
    with pytest.raises(InputError, match="is an input"):
        export(path, scales.frame(), row=0, level=5, format="vnnlib", **{option: path})
