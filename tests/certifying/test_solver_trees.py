"""A fitted forest through `smt`, `smv`, the cross-check, the exports and the audit."""

import itertools
import re

import numpy as np
import pandas as pd
import pytest
import z3
from sklearn.ensemble import RandomForestClassifier

import fannet
from fannet.certifying.cross_check import cross_check
from fannet.errors import InputError
from tests.nusmv import check_model, engines

pytest_plugins = ["tests.nusmv"]
NAMES = ["a", "b\n(assert false) esac; {{ 1 }} größe", "c"]
TOP = 10
LEVELS = {"step": 3, "max_noise": 3 * TOP, "jobs": 1}


@pytest.fixture(scope="module")
def case():
    """Ten trees with pure leaves, so that votes tie, and rows that they get right."""
    random = np.random.default_rng(0)
    cells = pd.DataFrame(random.uniform(1, 9, (130, 3)), columns=NAMES)
    labels = np.where(cells @ [1, 1, -1] + random.normal(size=130) > 5, "ill", "well")
    forest = RandomForestClassifier(10, random_state=0).fit(cells[:120], labels[:120])
    return forest, cells[120:].assign(label=forest.predict(cells[120:]))


@pytest.fixture(scope="module")
def counts(case):
    """[rows, levels from 0]: the grid's flips, by the forest's own votes."""
    forest, table = case
    steps = np.array(list(itertools.product(range(-TOP, TOP + 1), repeat=3)))
    found = []
    for *cells, label in table.itertuples(index=False):
        points = pd.DataFrame(cells * (1 + 0.03 * steps), columns=NAMES)
        flipped = forest.predict_proba(points)[:, int(label == "well")] < 0.5001
        found.append(np.bincount(abs(steps[flipped]).max(axis=1), minlength=TOP + 1).cumsum())
    return np.array(found)


def tolerances(result):
    return [row["tolerance"] for row in result.to_dict()["rows"]]


@engines("smt", "smv")
def test_tolerances_equal_brute_force(case, counts, engine_name):
    result = fannet.certify(*case, engine=engine_name, grid=True, **LEVELS)
    assert tolerances(result) == (3 * (counts[:, 1:] == 0).sum(axis=1)).tolist()
    assert {row["status"] for row in result.to_dict()["rows"]} == {"decided", "tie"}


def test_a_tied_vote_at_a_proven_level_is_a_contradiction(case):
    result = fannet.certify(*case, **LEVELS)
    tied = next(outcome for outcome in result.outcomes if outcome.status == "tie")
    (finding,) = cross_check(result.study, [tied._replace(proven=tied.proven + 1)], "smt").findings
    assert (finding.kind, finding.level) == ("contradiction", tied.proven + 1)


def test_the_audit_counts_as_brute_force_does(case, counts):
    flips = fannet.audit(*case, **LEVELS).flips
    for row, own in enumerate(counts[:, 1:].tolist()):
        assert [(count.low, count.high) for count in flips.of(row)] == [(n, n) for n in own]


@engines("smt", "smv")
def test_a_sheet_with_one_sided_errors_and_events(case, engine_name, tmp_path):
    sheet = tmp_path / "errors.csv"
    sheet.write_text("feature,noise,direction,event\na,1,up,\nc,20%,down,\nc,,,missing\n")
    options = {"noise_file": sheet, "step": 25, "grid": True, "jobs": 1}
    native = fannet.certify(*case, cross_check=engine_name, **options)
    assert tolerances(fannet.certify(*case, engine=engine_name, **options)) == tolerances(native)
    assert len(set(tolerances(native))) > 1
    assert native.cross_check.confirmed == native.cross_check.queries > 0


@pytest.fixture(scope="module")
def levels(counts):
    """Settings for a row at its last safe level and at its first broken one."""
    safe = (counts[:, 1:] == 0).sum(axis=1)
    row = int(np.where(safe < TOP, safe, 0).argmax())
    return [{"row": row, "level": 3 * (int(safe[row]) + more), "step": 3} for more in (0, 1)]


@pytest.mark.parametrize("grid", [False, True])
def test_z3_finds_a_point_that_the_forest_does_not_win(case, levels, grid):
    forest, table = case
    solvers = [z3.Solver(), z3.Solver()]
    for solver, at in zip(solvers, levels, strict=True):
        solver.from_string(fannet.export(*case, format="smt2", grid=grid, **at))
    assert [solver.check() for solver in solvers] == [z3.unsat, z3.sat]
    if grid:
        point = [float(solvers[1].model()[z3.Real(f"x{j}")].as_fraction()) for j in range(3)]
        shares = forest.predict_proba(pd.DataFrame([point], columns=NAMES))[0]
        assert shares[int(table["label"].iloc[levels[0]["row"]] == "well")] < 0.5001


def test_nusmv_gives_the_same_verdict(case, levels, nusmv, tmp_path):
    outputs = []
    for at in levels:
        assert fannet.export(*case, format="smv", out=tmp_path / "query.smv", **at).isascii()
        outputs.append(check_model(nusmv, tmp_path / "query.smv"))
    assert outputs[0].count("no counterexample found") == 2
    assert re.search("G !must_be_unsafe +is false", outputs[1])


def test_the_nuxmv_model_says_what_the_smt_one_does(case, levels):
    """z3 reads the model's expressions, so that this needs no nuXmv."""
    for at, expected in zip(levels, [z3.unsat, z3.sat], strict=True):
        text = re.sub(r"--.*", "", fannet.export(*case, format="nuxmv", **at))
        text = re.sub(r"f'(\d+/\d+)", r"z3.RealVal('\1')", text)
        names = {"z3": z3, "TRUE": True} | {
            x: z3.Real(x) for x in re.findall(r"(\w+) : real", text)
        }
        solver = z3.Solver()
        for line in re.findall(r"INIT (.*)", text):
            solver.add(*eval(line.replace(" & ", ","), names))
        for name, lines in re.findall(r"(\w+) := case(.*?)esac", text, re.DOTALL):
            names[name] = 0
            for path, leaf in reversed(re.findall(r"(.*) : (.*);", lines)):
                tests = eval(f"[{path.replace(' & ', ',')}]", names)
                names[name] = z3.If(z3.And(tests), eval(leaf, names), names[name])
        for name, expression in re.findall(r"(\w+) :=(?! case)([^;]*);", text):
            names[name] = eval(f"({expression})", names)
        assert solver.check(names["unsafe"]) == expected


def test_vnnlib_is_refused_by_name(case, levels):
    with pytest.raises(InputError, match=r"cannot write vnnlib: .* tree ensemble\. Choose"):
        fannet.export(*case, format="vnnlib", **levels[0])
