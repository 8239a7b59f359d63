from tests.auditing.simulation import CURVES, GAP, NO_GAP, coverage, found_rate, lead_rate

RUNS = 20


def test_sides_that_differ_only_in_accuracy_or_prevalence_seldom_break_sooner():
    found = [found_rate(case, RUNS, seed) for seed, case in enumerate(NO_GAP.values())]
    assert sum(found) / len(found) <= 1 / 20
    assert max(found) * RUNS <= 4  # at a rate of 5%, more has a chance of 0.3%


def test_a_gap_of_30_points_in_loss_to_noise_is_found_with_100_correct_rows_a_group():
    found = [found_rate(case, 2 * RUNS) for name, case in GAP.items() if "100" in name]
    assert sum(found) / len(found) >= 4 / 5
    assert min(found) * 2 * RUNS >= 25  # at a rate of 80%, fewer has a chance of 0.3%


def test_the_intervals_hold_at_all_levels_when_a_small_class_falls_and_a_large_one_holds():
    assert coverage(CURVES["300 that all hold, 30 that fall"], 300) >= 0.95


def test_the_first_screen_seldom_names_a_random_group_over_all_its_questions():
    assert lead_rate(6_000, (2,), 12, 400) <= 0.065  # 5% for each question would give 9%
