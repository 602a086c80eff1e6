import numpy as np
import pytest
from scipy import stats

from fscli.evaluation.comparison import Sample, estimate_difference

TRIAL_COUNT = 1000


def simulate_pair(rng, counts, seed_deviations, gap=0.0, paired=False, episode_count=100):
    """Episodes differ in difficulty and in what suits a method, and each run adds its own noise."""
    difficulty = rng.normal(60, 9, episode_count)
    shared = rng.normal(0, 3, (counts[0], 1)) if paired else 0
    samples = [
        Sample(
            difficulty
            + shared
            + offset
            + rng.normal(0, 3, episode_count)
            + rng.normal(0, deviation, (count, 1))
            + rng.normal(0, 4, (count, episode_count))
        )
        for count, deviation, offset in zip(counts, seed_deviations, (gap, 0), strict=True)
    ]
    return estimate_difference(*samples, paired)


@pytest.mark.parametrize(
    ("counts", "seed_deviations", "paired"),
    [
        ((3, 3), (1, 1), False),
        ((3, 3), (0.3, 0.3), False),
        ((3, 3), (3, 0.5), False),
        ((2, 2), (2, 2), False),
        ((2, 5), (4, 1), False),
        ((5, 1), (2, 2), False),
        ((10, 10), (2, 2), False),
        ((3, 3), (1, 1), True),
    ],
    ids=str,
)
def test_at_most_six_percent_of_equal_pairs_are_called_different(counts, seed_deviations, paired):
    rng = np.random.default_rng(0)
    pairs = (simulate_pair(rng, counts, seed_deviations, 0, paired) for _ in range(TRIAL_COUNT))
    assert sum(pair.is_significant() for pair in pairs) <= 0.06 * TRIAL_COUNT


def test_the_episode_interval_alone_would_fail_that_simulation():
    rng = np.random.default_rng(0)
    pairs = (simulate_pair(rng, (3, 3), (1, 1)) for _ in range(200))
    assert sum(abs(pair.mean) > 1.96 * pair.episode_variance**0.5 for pair in pairs) > 0.2 * 200


def test_without_episode_noise_it_is_welchs_test():
    means = np.array([[61, 66, 58, 64, 70, 59], [60, 60.5, 59, 59.8, 61, 60.1]])
    samples = (Sample(side[:, None] + np.arange(4)) for side in means)
    difference = estimate_difference(*samples, paired=False)
    expected = stats.ttest_ind(*means, equal_var=False)
    assert difference.compute_p_value() == pytest.approx(expected.pvalue, rel=1e-4)
    for count in (1, 5):
        low, high = expected.confidence_interval(1 - 0.05 / count)
        assert difference.get_ci95(count) == pytest.approx((high - low) / 2)


def test_the_required_seeds_detect_the_difference_four_times_in_five():
    rng, pilot = np.random.default_rng(0), np.array([[-2.0], [0], [2]]) + np.zeros(2)
    difference = estimate_difference(Sample(pilot + 2), Sample(pilot), paired=False)
    count = difference.count_required_replicates(minimum=4)
    assert count == 17  # The textbook size for a two-sample t test at Cohen's d = 1.
    draws = rng.normal(0, 2, (300, 2, count, 1)) + np.zeros(2)
    trials = (estimate_difference(Sample(a + 2), Sample(b), paired=False) for a, b in draws)
    assert np.mean([trial.is_significant() for trial in trials]) == pytest.approx(0.8, abs=0.06)


def test_more_seeds_cannot_replace_episodes():
    ours = Sample(np.array([[50, 70.2], [50, 70.4]]))
    difference = estimate_difference(ours, Sample(np.full((2, 2), 60.0)), paired=False)
    assert difference.is_limited_by_episodes()
    assert difference.count_required_replicates(minimum=3) is None
