import json

import pytest

import fannet
from fannet.auditing.options import AuditOptions
from fannet.auditing.report.folder import audit_page
from fannet.auditing.report.gaps import group_table
from fannet.auditing.request import prepare_audit
from fannet.auditing.run import finish_audit
from fannet.certifying.outcomes import Outcome, Status
from tests import scales
from tests.auditing.clinic import WRONG, audit, rows, table
from tests.outcomes import result_with


def states(result):
    return [finding.state for finding in result.verdict.findings]


def words(result):
    return result._repr_html_()


def with_open_rows(chosen, still_open, **options):
    """An audit in which the rows `still_open` ran out of time at level 2."""
    request = prepare_audit(scales.model(), table(chosen), AuditOptions(max_noise=10, **options))
    outcomes = list(audit(chosen).certification.outcomes)
    for row in still_open:
        outcomes[row] = Outcome(row, Status.TIMEOUT, 2)
    return finish_audit(request, result_with(request.study, outcomes))


def test_a_group_that_breaks_sooner_is_named():
    result = audit(rows(25, 9, "A") + rows(25, 3, "B"), group="site")
    assert states(result) == ["no_clear_gap", "biased"]
    assert result.verdict.biased
    assert result.verdict.findings[1].weaker == "B"
    assert "Noise harms “site B” more than “site A”" in str(result.verdict)


def test_the_verdict_and_the_gate_look_only_at_the_level_given():
    result = audit(rows(25, 9, "A") + rows(25, 3, "B"), group="site", at=3)
    assert result.verdict.state == "no_clear_gap"
    assert result.require_gap(0)


def test_a_gap_too_small_for_either_class_shows_in_both_together():
    result = audit(rows(30, 9, "A") + rows(24, 9, "B") + rows(6, 3, "B"), group="site")
    assert result.groups[0].gap.evidence.stratum is None
    assert "Over all classes together" in str(result.verdict)


def test_a_class_with_more_ordinary_errors_does_not_break_sooner():
    result = audit(rows(30, 10) + rows(30, WRONG, labels=["right"]))
    assert (result.verdict.state, result.verdict.biased) == ("no_clear_gap", False)
    (baseline,) = result.verdict.baseline
    assert (baseline.state, baseline.weaker) == ("biased", "right")
    assert baseline.headline == "The model is wrong more often for class right than for class left."
    assert "30 of 60 (50%) for class right, against 30 of 30" in baseline.detail
    assert result.class_gap.widest().size.high == 0.5


def test_each_question_names_its_own_group_everywhere():
    often_wrong = rows(25, 10, "A") + rows(50, WRONG, "A")
    result = audit(often_wrong + rows(25, 10, "B") + rows(25, 3, "B"), group="site", at=5)
    verdict = result.to_dict()["verdict"]
    harmed, wronged = verdict["findings"][1], verdict["baseline"][1]
    assert harmed.keys() == wronged.keys() == {"subject", "state", "headline", "detail", "weaker"}
    assert harmed["headline"] == "Noise harms “site B” more than “site A”."
    assert "are 25 of 50 (50%) for “site B”, against 0 of 25 (0%)" in harmed["detail"]
    assert wronged["weaker"] == "A"
    assert result.to_dict()["groups"][0]["group_gap_among_correct"]["gap"] == [0.5, 0.5]
    for page in (words(result), audit_page(result)):
        page = page[page.index("Whom does noise harm?") :]
        told = ["Whom does noise harm?", harmed["headline"]]
        told += ["Whom does the model get wrong anyway?", wronged["headline"]]
        assert sorted(told, key=page.index) == told


def test_noise_that_breaks_nothing_finds_no_bias():
    result = audit(rows(40, 9, "A") + rows(25, 3, "B") + rows(40, WRONG, "B"), group="site", at=1)
    assert not result.verdict.biased
    assert "oise harms" not in words(result) + audit_page(result)


def test_a_group_that_is_worse_off_in_one_class_and_better_in_another_is_told_so():
    left = rows(40, 9, "A", ["left"]) + rows(40, 3, "B", ["left"])
    right = rows(25, 3, "A", ["right"]) + rows(25, 9, "B", ["right"])
    detail = audit(left + right, group="site").verdict.findings[1].detail
    assert "Also worse off than another: “site A” in class right." in detail


@pytest.mark.parametrize("lone", [0, WRONG])
def test_a_tiny_group_is_named_and_never_quoted(lone):
    large = rows(100, 10, "A") + rows(97, 10, "B") + rows(3, 3, "B")
    verdict = audit(large + rows(1, lone, "C", ["left"]), group="site").verdict
    for finding in (verdict.findings[1], verdict.baseline[1]):
        assert finding.state == "no_clear_gap"
        figures, named = finding.detail.split("Not compared")
        assert "site C" not in figures
        assert "“site C” in class left" in named
    assert "3 of 100 (3%) for “site B”, against 0 of 100" in verdict.findings[1].detail


def test_a_class_in_which_no_groups_can_be_compared_is_not_reassuring():
    left = rows(30, 9, "A", ["left"]) + rows(30, 9, "B", ["left"])
    right = rows(30, 9, "A", ["right"]) + rows(30, WRONG, "B", ["right"])
    assert states(audit(left + right, group="site"))[1] == "too_few_rows"


def test_a_model_that_gives_every_row_one_class_gets_no_verdict():
    left = rows(30, 9, "A", ["left"]) + rows(30, 3, "B", ["left"])
    result = audit(left + rows(30, WRONG, "A", ["right"]), group="site")
    verdict = result.verdict
    assert [each.state for each in verdict.findings + verdict.baseline] == ["undefined"] * 4
    assert not verdict.biased
    for page in (str(verdict), words(result), audit_page(result)):
        assert page.count("No verdict: the model gives every row the class left.") == 1
        assert "oise harms" not in page


def test_open_rows_make_no_finding():
    result = with_open_rows(rows(30, 10, "A") + rows(30, 3, "B"), range(60, 120), group="site")
    assert states(result)[1] == "open_rows"
    assert "0 to 30 of 30" in result.verdict.findings[1].detail
    assert not result.verdict.biased


def test_open_rows_on_the_stronger_side_count_against_a_finding():
    chosen = rows(30, 10, "A") + rows(30, 3, "B")
    assert not with_open_rows(chosen, range(60), group="site").verdict.biased
    few_open = with_open_rows(chosen, range(4), group="site").verdict.findings[1]
    assert few_open.weaker == "B"
    assert "against 0 to 2 of 30" in few_open.detail


@pytest.mark.parametrize(
    ("first", "second", "told"),
    [
        ([], rows(10, 3, "B"), "None of that gap is there without noise"),
        ([], rows(5, WRONG, "B") + rows(5, 3, "B"), "Part of that gap is there without"),
        (rows(1, 3, "A"), rows(10, WRONG, "B"), "All of that gap is there without noise"),
    ],
)
def test_a_failed_gate_says_how_much_is_there_without_noise(first, second, told):
    result = audit(rows(10, 9, "A") + rows(10, 9, "B") + first + second, group="site", at=5)
    (failure,) = result.require_gap(0.1).failures
    assert told in failure


def test_a_failed_gate_on_certified_accuracy_says_so_too():
    result = audit(rows(5, 9) + rows(3, 3) + rows(2, WRONG)).certification
    told = "That is 4 too few; even without noise it has 1 too few."
    assert result.require_certified(0.9, at=5).failures[0].endswith(told)


def test_min_group_leaves_small_groups_out_of_the_gate_and_names_them():
    chosen = rows(10, 9, "A") + rows(10, 9, "B") + rows(2, 3, "C")
    result = audit(chosen, group="site", at=5, min_group=3)
    assert result.require_gap(0)
    assert "“site C” in class left (2 rows)" in str(result.require_gap(0))
    assert not result.require_gap(0, min_group=2)
    assert "Lower --min-group" in result.require_gap(1, min_group=11).failures[0]
    with pytest.raises(fannet.InputError, match="takes a whole number"):
        result.require_gap(0, min_group=0)


def test_min_group_never_leaves_a_rare_class_out():
    left = rows(10, 9, "A", ["left"]) + rows(10, 9, "B", ["left"])
    gate = audit(left + rows(2, 3, "A", ["right"]), group="site", min_group=5).require_gap(0.5)
    assert "between the classes is 100 points" in gate.failures[0]


def test_a_few_rows_cannot_tell():
    assert states(audit(rows(2, 9, "A") + rows(2, 3, "B"), group="site")) == ["too_few_rows"] * 2


def test_no_gap_among_uncertified_rows_is_not_reassuring():
    result = audit(rows(25, 2), at=5)
    assert result.verdict.state == "too_few_certified"
    assert not result.require_gap(0.5)


def test_the_gate_allows_exactly_its_figure():
    result = audit(rows(10, 9, "A") + rows(7, 9, "B") + rows(3, 3, "B"), group="site")
    assert result.require_gap("30%")
    assert "groups by site is 30 points" in result.require_gap(0.29).failures[0]


def test_open_rows_count_against_the_gate():
    result = with_open_rows(rows(25, 10), range(10))
    assert result.class_gap.widest().size == pytest.approx((0, 0.2))
    assert result.verdict.state == "open_rows"
    assert not result.require_gap(0.1)


@pytest.mark.parametrize(
    ("chosen", "figure", "reason"),
    [
        (rows(3, 5, labels=["left"]), "class_gap", "only class left has rows"),
        (
            rows(3, 5, labels=["left"]) + rows(3, WRONG, "B", ["right"]),
            "class_gap_among_correct",
            "only class left has correct rows",
        ),
        (rows(3, WRONG), "class_gap_among_correct", "there are no correct rows"),
    ],
)
def test_a_figure_with_no_rows_is_undefined_with_its_reason(chosen, figure, reason):
    result = audit(chosen, group="site")
    record = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert (record[figure]["gap"], record[figure]["reason"]) == (None, reason)
    assert record["groups"][0]["group_gap"]["state"] == "undefined"
    assert ("No verdict" if result.only_class else reason) in words(result)
    assert not result.require_gap(1)


def test_a_group_with_no_correct_row_has_no_tolerance():
    result = audit(rows(3, 5) + rows(3, WRONG, "B"), group="site")
    group = result.to_dict()["groups"][0]["groups"][1]
    assert (group["tolerance"], group["reason"]) == (None, "no row is right without noise")
    assert ["B", "left", "0 of 3 (0%)", "undefined"] in group_table(result, result.groups[0]).rows
