import pytest

import fannet
from fannet.report.document import to_html
from tests import scales

OWN_ANSWERS = [13, 7, 23, 9, 40]


@pytest.mark.parametrize("names", [("a", "b"), None])
def test_a_table_of_inputs_alone_is_held_to_the_models_answers(names):
    result = fannet.certify(scales.model(names), scales.frame().drop(columns="label"))
    record, page = result.to_dict(), to_html(result.summary())
    assert scales.tolerances(result) == OWN_ANSWERS
    assert record["accuracy"] is record["rows"][0]["label"] is record["columns"]["label"] is None
    assert "no true classes" in page
    assert "provably right" not in page


def test_no_label_sets_a_label_column_aside_and_the_certificate_says_so(tmp_path):
    model, table, path = scales.model(), scales.frame(), tmp_path / "run.cert"
    result = fannet.certify(model, table, no_label=True, certificate=path)
    assert scales.tolerances(result) == OWN_ANSWERS
    assert fannet.check(path, model, table)


def test_a_label_is_never_taken_for_a_missing_input():
    table = scales.frame(outcome=[0, 1, 1, 0, 0])[["a", "outcome"]]
    with pytest.raises(fannet.InputError, match="add --no-label"):
        fannet.certify(scales.model(None, None), table)


def test_groups_are_compared_on_the_models_answers():
    table = scales.frame(site=list("ppqqq")).drop(columns="label")
    record = fannet.audit(scales.model(), table, group="site", no_label=True).to_dict()
    assert record["accuracy"] is None
    assert len(record["groups"]) == 1
