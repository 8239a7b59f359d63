"""`certify` with the engines that ask a solver."""

import json
from pathlib import Path

import pandas as pd
import pytest

import fannet
from fannet.errors import InputError
from tests import scales
from tests.nusmv import engines

pytest_plugins = ["tests.nusmv"]

EXPORTS = Path(__file__).parents[1] / "fixtures" / "exports"


@engines("smt", "smv")
def test_tolerances_worked_out_on_paper(engine_name):
    result = fannet.certify(scales.model(), scales.frame(), engine=engine_name, jobs=1)
    record = result.to_dict()
    assert scales.tolerances(result) == scales.TOLERANCES
    assert (record["arithmetic"], record["grid"]) == ("real", engine_name == "smv")
    assert 0 < record["solver_queries"] < record["queries"]


@engines("smt", "smv")
def test_a_model_that_cannot_be_expressed_is_refused(engine_name):
    files = (EXPORTS / "sk_mlp_tanh" / name for name in ("model.onnx", "test.csv"))
    with pytest.raises(InputError, match=f"The {engine_name} engine .* has a Tanh layer"):
        fannet.certify(*files, engine=engine_name)


@engines("smt", "smv")
@pytest.mark.parametrize(("case", "rows"), [("leukemia", slice(20, 26)), ("iris", slice(0, 10, 3))])
def test_reference_cases(reference, engine_name, case, rows):
    folder = reference / "cases" / case
    table = pd.read_csv(folder / "test.csv")[rows]
    result = fannet.certify(folder / "model.onnx", table, engine=engine_name, jobs=1)
    expected = json.loads((folder / "expected.json").read_text())
    key = "grid_tolerance" if engine_name == "smv" else "tolerance"
    assert scales.tolerances(result) == expected[key][rows]
    assert {outcome.status for outcome in result.outcomes} == {"decided"}
