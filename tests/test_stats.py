"""The intervals and verdicts keep their word, in seeded simulations."""

from itertools import combinations

import numpy as np
import pytest
import scipy.stats

from benchmark.report import stats


def test_cases_worked_by_hand():
    assert stats.mean(np.arange(1, 6)).interval == pytest.approx((3 - 1.963, 3 + 1.963), abs=1e-3)
    assert stats.mean(np.zeros(3), np.ones(30)) == (0.5, (0.5, 0.5)), "environments keep their weight"
    assert stats.mean(np.arange(2)).interval is None
    assert stats.interquartile_mean(np.array([0, 1, 2, 3]), np.array([4, 5, 6, 1000])) == (3.5, None)
    assert stats.interquartile_mean(np.zeros(2), np.ones(30)).value == pytest.approx(0.5)
    for seeds in (1, 2, 3, 4):
        scores = [np.array([0]), np.array([1]), np.array([2]), np.full(seeds, 1000)]
        assert stats.interquartile_mean(*scores).value == pytest.approx(1.5), "more seeds let no outlier in"
    pair = [(np.array([1, 2, 3]), np.array([2, 2, 0])), (np.ones(3), np.zeros(3))]
    assert stats.contests([pair])[0].chance == pytest.approx((6 / 9 + 1) / 2)


def test_the_p_value_is_the_exact_tests():
    ours, theirs = np.array([3.0, 5, 8, 9, 11]), np.array([1.0, 2, 4, 6, 7])
    exact = scipy.stats.mannwhitneyu(ours, theirs, method="exact").pvalue
    assert stats.contests([[(ours, theirs)]])[0].p_value == pytest.approx(exact)


@pytest.mark.parametrize(
    ("sizes", "tolerance"), [([(4, 4), (4, 4)], 1e-9), ([(3, 5), (4, 2)], 1e-9), ([(35, 35)], 0.03)]
)
def test_with_ties_it_is_that_of_dealing_the_runs_out(sizes, tolerance):
    rng = np.random.default_rng(3)
    pair = [(rng.integers(1, 5, ours) * 0.9, rng.integers(5, size=theirs) * 0.9) for ours, theirs in sizes]

    def dealt_chances(ours, theirs):
        runs, size = np.concatenate([ours, theirs]), len(ours)
        if len(runs) < 10:
            hands = [[*hand, *set(range(len(runs))) - set(hand)] for hand in combinations(range(len(runs)), size)]
        else:
            hands = [rng.permutation(len(runs)) for _ in range(5000)]
        return np.sign(runs[hands][:, :size, None] - runs[hands][:, None, size:]).mean((1, 2)) / 2

    chance, p_value = stats.permutation_test(pair)
    gaps = abs(sum(np.ix_(*(dealt_chances(*sides) for sides in pair)))) / len(pair)
    assert 0.01 < p_value < 0.9 and p_value == pytest.approx(np.mean(gaps >= abs(chance - 0.5) - 1e-12), abs=tolerance)


@pytest.mark.parametrize("seeds", [3, 5, 10])
@pytest.mark.parametrize("spreads", [[1], [1, 1, 1, 1, 1], [1, 3], [0, 1, 10]], ids=str)
def test_an_interval_covers_the_true_mean(seeds, spreads):
    samples = np.random.default_rng(0).normal(size=(2000, len(spreads), seeds)) * np.array(spreads)[:, None]
    intervals = np.array([stats.mean(*sample).interval for sample in samples])
    assert 0.93 <= np.mean((intervals[:, 0] < 0) & (intervals[:, 1] > 0)) <= 0.99


@pytest.mark.parametrize(("envs", "gap"), [(5, 1), (26, 0.3), (26, 1.5)])
def test_the_interquartile_mean_is_scipys_and_its_interval_covers_the_true_one(envs, gap):
    samples = np.random.default_rng(0).lognormal(np.linspace(-gap, gap, envs)[:, None], 0.4, (1000, envs, 3))
    values, intervals = map(np.array, zip(*(stats.interquartile_mean(*sample) for sample in samples), strict=True))
    assert values == pytest.approx(scipy.stats.trim_mean(samples.reshape(1000, -1), 0.25, axis=1))
    truth = scipy.stats.trim_mean(samples.ravel(), 0.25)
    assert 0.93 <= np.mean((intervals[:, 0] < truth) & (intervals[:, 1] > truth)) <= 0.99


def any_verdict(scores):
    """scores [variants, environments, seeds]."""
    contests = stats.contests([list(zip(*pair, strict=True)) for pair in combinations(scores, 2)])
    return any((contest.p_value or 1) <= stats.ERROR_RATE for contest in contests)


@pytest.mark.parametrize("seeds", [3, 5, 10])
@pytest.mark.parametrize(("variants", "envs"), [(2, 1), (2, 3), (4, 2)])
def test_identical_agents_are_seldom_told_apart(seeds, variants, envs):
    samples = np.random.default_rng(0).exponential(size=(600, variants, envs, seeds))
    assert np.mean(list(map(any_verdict, samples))) <= 0.06


def test_a_real_gap_is_found_and_too_few_seeds_say_how_many_would_do():
    def contest(seeds, pairs=1):
        return stats.contests([[(100 + np.arange(seeds), np.arange(seeds))]] * pairs)[0]

    assert contest(3) == (1, None, 4) and contest(4).p_value < 0.05
    assert contest(4, pairs=3) == (1, None, 5) and contest(5, pairs=3).p_value < 0.05
