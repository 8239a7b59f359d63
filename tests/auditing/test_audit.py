import json

import pytest

import fannet
from fannet import InputError
from tests import scales
from tests.auditing.clinic import WRONG, audit, rows, table

ROWS = rows(2, 9, "A") + rows(1, 3, "B") + rows(1, WRONG, "B", ["left"])


def test_the_json_adds_to_that_of_certify():
    certified = fannet.certify(scales.model(), table(ROWS), max_noise=10, jobs=1).to_dict()
    audited = audit(ROWS, group="site").to_dict()
    assert certified.keys() < audited.keys()
    assert audited["tolerance"] == certified["tolerance"] == 3
    assert [len(row["flips"] or ()) for row in audited["rows"]] == [10] * 6 + [0]
    assert audited["rows"][6]["keeps_prediction"] == [5, 5]


def test_each_group_has_its_size_prevalence_and_figures():
    group = audit(ROWS, group="site").to_dict()["groups"][0]["groups"][1]
    assert (group["name"], group["count"], group["frozen_share"]) == ("B", 3, 0)
    assert group["prevalence"] == pytest.approx({"left": 2 / 3, "right": 1 / 3})
    assert [own["certified"][2:4] for own in group["classes"]] == [[[1, 1], [0, 0]]] * 2


def test_immovable_cells_are_counted_by_group():
    frame = table(ROWS).assign(b=lambda own: own.b.where(own.site == "A", 0))
    assert fannet.audit(scales.model(), frame, group="site", jobs=1).groups[0].frozen == (0, 0.5)


def test_positive_picks_one_class():
    assert list(audit(ROWS, group="site").groups[0].parity) == ["left", "right"]
    assert list(audit(ROWS, group="site", positive="Right").groups[0].parity) == ["right"]


def test_the_frame_has_each_rows_groups_and_count():
    frame = audit(ROWS, group=["site", "a:100", "a:104"], at=4).to_frame()
    assert frame.columns.is_unique
    assert frame["group.site"].tolist() == list("AAAABBB")
    assert (frame.flips_low > 0).tolist() == [False] * 4 + [True] * 2 + [False]


def test_a_cut_column_keeps_its_noise():
    assert audit(ROWS, group="a:100").study.features == ["a", "b"]


def test_a_noisy_code_must_be_held_fixed():
    frame = scales.frame(a=[1, 2, 1, 2, 1])
    with pytest.raises(InputError, match=r"invent a gap.* Add --fixed a$"):
        fannet.audit(scales.model(), frame, group="a")
    assert fannet.audit(scales.model(), frame, group="a", fixed="a").study.features == ["b"]


def test_a_group_column_is_no_input_of_a_model_without_names(caplog):
    frame = table(ROWS).assign(site=[1, 1, 1, 1, 2, 2, 2])[["site", "a", "b", "label"]]
    result = fannet.audit(scales.model(names=None), frame, group="site", jobs=1)
    assert result.study.features == ["a", "b"]
    assert "without 'site'" in caplog.text


def test_a_last_column_of_groups_is_not_the_label():
    frame = table(ROWS).rename(columns={"label": "side"})[["a", "b", "side", "site"]]
    result = fannet.audit(scales.model(), frame, group="site", jobs=1)
    assert result.to_dict()["columns"]["label"] == "side"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"group": "label"}, "holds the true classes"),
        ({"group": "site", "id": "site"}, "single patients"),
        ({"group": ""}, "cannot be empty"),
        ({"positive": "middle"}, "the classes are 'left' and 'right'"),
        ({"groups": "site"}, "Did you mean 'group'"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        audit(ROWS, **options)


def test_another_engine_gives_the_same_gaps():
    native, smt = (audit(ROWS, group="site", engine=name).to_dict() for name in ("native", "smt"))
    assert smt["arithmetic"] == "real"
    assert smt["groups"] == native["groups"]
    tolerances = ([own["certified"] for own in each["sensitivity"]] for each in (native, smt))
    assert next(tolerances) == next(tolerances)


def test_leukemia_is_biased_against_aml(reference):
    folder = reference / "cases" / "leukemia"
    record = fannet.audit(folder / "model.onnx", folder / "test.csv", jobs=1).to_dict()
    expected = json.loads((folder / "expected.json").read_text())
    assert record["verdict"]["findings"][0]["weaker"] == "0"
    assert record["class_gap_among_correct"]["by_level"][-1]["gap"][0] == pytest.approx(
        7 / 13 - 1 / 19
    )
    assert [row["tolerance"] for row in record["rows"]] == expected["tolerance"]
    assert record["bias"]["b_r"] == pytest.approx(0.012827, abs=1e-6)


def test_sensitivity_is_the_same_in_several_stacks(monkeypatch):
    whole = audit(ROWS, max_noise=25).to_dict()["sensitivity"]
    monkeypatch.setattr("fannet.auditing.run._CELLS_STACKED", 6)
    assert audit(ROWS, max_noise=25).to_dict()["sensitivity"] == whole
    assert [own["tolerance"] for own in whole] == [6, 6]
