import json

import numpy as np
import pytest
from scipy import stats

import fscli
from tests.reporting.synthetic_results import (
    EPISODE_DIFFICULTY,
    create_augmented,
    create_data,
    create_frozen_features,
    create_imported_features,
    create_model,
    create_result,
    create_seeds,
)


def create_exact_seeds(method, means, **settings):
    """Their differences do not vary over episodes, which leaves only the t test over seeds."""
    accuracies = [mean + EPISODE_DIFFICULTY - EPISODE_DIFFICULTY.mean() for mean in means]
    return create_seeds(method, accuracies, **settings)


def test_a_gap_over_episodes_is_not_significant_under_seed_noise(cli):
    ours, theirs = create_seeds("mine", [64, 59, 63]), create_seeds("protonet", [60, 62, 58])
    (single,) = cli("compare", ours[0], "--baseline", theirs[0], "--json").records
    assert single["significant"] and single["scope"] == "episodes"
    assert "these two models only" in single["text"]
    (pooled,) = cli("compare", *ours, "--json", "--baseline", *theirs).records
    assert pooled["difference"] == pytest.approx(2) and pooled["ci95"] > 2
    assert (pooled["significant"], pooled["outcome"]) == (False, "undecided")
    assert (pooled["candidate_seeds"], pooled["baseline_seeds"]) == (3, 3)
    assert pooled["baseline_paths"] == list(map(str, theirs))
    assert f"About {pooled['seeds_needed']} seeds a side" in pooled["text"]
    assert 20 < pooled["seeds_needed"] < 60


def test_the_text_says_which_is_better(cli):
    ours, theirs = create_seeds("mine", [70, 71, 72]), create_seeds("protonet", [60, 61, 62])
    (comparison,) = fscli.compare(ours, theirs)
    expected = f"mine beats protonet: +10.00 ± {comparison.ci95:.2f} points, over 3 seeds a side"
    out = cli("compare", "-", "--baseline", *theirs, stdin="".join(f"{r}\n" for r in ours)).out
    assert out.startswith(f"birds, 1-shot, 5-way, novel classes\n{expected} and 50 episodes.\n")
    assert "protonet is worse than mine: -10.00" in fscli.compare(theirs, ours)[0].text
    assert comparison.seeds_needed is None


def test_classifiers_on_the_same_models_are_paired_by_seed():
    ours, theirs = [51, 61.2, 70.9], [50, 60, 70]
    results = create_exact_seeds("a", ours, classifier="svm"), create_exact_seeds("a", theirs)
    (comparison,) = fscli.compare(*results)
    assert comparison.paired_seeds and comparison.significant
    assert comparison.p_value == pytest.approx(stats.ttest_rel(ours, theirs).pvalue, rel=1e-4)
    assert not fscli.compare(create_exact_seeds("b", ours), results[1])[0].significant


def test_many_comparisons_are_corrected():
    baseline = create_exact_seeds("protonet", [60, 61, 62])
    ours = create_exact_seeds("a", [63, 64, 65])
    others = [r for name in "bcd" for r in create_exact_seeds(name, [60, 61, 63])]
    (alone,) = fscli.compare(ours, baseline)
    among_four = fscli.compare(ours + others + baseline, baseline)
    assert [(c.candidate, c.comparisons) for c in among_four] == [(name, 4) for name in "abcd"]
    assert alone.significant and not among_four[0].significant
    assert among_four[0].p_value == pytest.approx(4 * alone.p_value)


def test_sides_are_matched_by_data_set_and_shots(caplog):
    ours, theirs = [], []
    for gain, (name, shots) in enumerate([("birds", 1), ("birds", 5), ("dogs", 1)]):
        ours += create_seeds("mine", [60 + gain], create_data(name), shots=shots)
        theirs += create_seeds("protonet", [60], create_data(name), shots=shots)
    comparisons = fscli.compare([*ours, create_result(shots=2)], theirs[::-1])
    found = [(c.data, c.shots, round(c.difference)) for c in comparisons]
    assert found == [("birds", 1, 0), ("birds", 5, 1), ("dogs", 1, 2)]
    assert "Left out 1 of the results" in caplog.text


def test_class_splits_are_paired_and_only_shared_ones_count():
    splits = [create_data(seed=seed) for seed in range(4)]
    ours, theirs = [86, 76.2, 76.1, 99], [84.6, 75.1, 75.0]
    sides = (
        [
            create_exact_seeds(name, [mean], data=data)[0]
            for mean, data in zip(means, splits, strict=False)
        ]
        for name, means in (("mine", ours), ("protonet", theirs))
    )
    (comparison,) = fscli.compare(*sides)
    assert (comparison.scope, comparison.candidate_seeds) == ("splits", 3)
    assert comparison.p_value == pytest.approx(stats.ttest_rel(ours[:3], theirs).pvalue, rel=1e-4)


def test_generator_seeds_speak_of_their_one_model():
    generated = [create_result(create_augmented(seed=seed), 62 + seed) for seed in range(3)]
    (comparison,) = fscli.compare(generated, create_result())
    assert (comparison.scope, comparison.difference) == ("generator seeds", pytest.approx(3))
    assert "this one model only" in comparison.text and "assumed" not in comparison.text


def test_a_single_seed_borrows_variance_and_frozen_weights_do_not():
    ours = create_exact_seeds("mine", [64, 65, 66])
    (trained,) = create_exact_seeds("protonet", [60])
    frozen = create_result(create_frozen_features(), 60 + EPISODE_DIFFICULTY)
    quantile = stats.t.ppf(0.975, 2)
    assert fscli.compare(ours, trained)[0].ci95 == pytest.approx(quantile * np.sqrt(1 + 1 / 3))
    assert fscli.compare(ours, frozen)[0].ci95 == pytest.approx(quantile * np.sqrt(1 / 3))


def test_the_imported_files_of_a_side_are_its_seeds():
    files = [create_result(create_imported_features(f"run{i}"), 60 + i) for i in range(3)]
    (comparison,) = fscli.compare(create_seeds("mine", [70, 71, 72]), files)
    assert comparison.baseline_seeds == 3 and "3 imported files" in comparison.text


def test_a_forced_repeat_adds_no_seed():
    ours = [create_result(create_model("mine", plan={"force": bool(i)}), 70 + i) for i in (0, 1)]
    (comparison,) = fscli.compare(ours, create_result())
    assert (comparison.candidate_seeds, comparison.scope) == (1, "episodes")


def test_a_result_does_not_differ_from_itself(cli):
    results = create_seeds("mine", [60, 62])
    record = json.loads(cli("compare", *results, "--baseline", *results, "--json").out)
    assert (record["difference"], record["significant"], record["p_value"]) == (0, False, 1)


def test_usage_errors_name_their_cause(cli):
    result = create_result()
    for arguments, message in [
        (["--baseline", create_result(shots=5, seed=2)], "shots (1 and 5), episode_seed (0 and 2)"),
        (["--baseline", create_model()], "of the kind 'model'"),
        ([], "--baseline"),
    ]:
        assert message in cli("compare", result, *arguments, code=2).err
