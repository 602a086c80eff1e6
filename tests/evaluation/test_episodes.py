"""Sampling episodes of a fixed shape."""

import hashlib
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fscli.errors import UsageError
from fscli.evaluation import episodes
from fscli.evaluation.episode_shape import EpisodeShape
from fscli.evaluation.episodes import sample_episodes
from fscli.images.sampling import make_holdout_mask


def make_labels(sizes):
    return np.random.default_rng(0).permutation(np.arange(len(sizes)).repeat(sizes))


def find_conflicts(sampled, groups):
    pairs = zip(groups[sampled.support], groups[sampled.query], strict=True)
    return np.array([bool({*support.flat} & {*query.flat} - {-1}) for support, query in pairs])


@given(
    st.lists(st.integers(8, 30), min_size=4, max_size=9),
    st.builds(
        EpisodeShape,
        st.integers(2, 4),
        st.integers(1, 4),
        st.integers(1, 4),
        st.sampled_from([0, 0.1, 2]),
    ),
    st.integers(0, 2**40),
    st.integers(0, 7),
)
def test_episodes_hold_distinct_images_of_the_right_classes(sizes, shape, seed, copy_count):
    labels = make_labels(sizes)
    groups = np.where(np.arange(len(labels)) < copy_count, labels, -1)
    shape = shape.shrink_to_fit(labels, groups) or EpisodeShape(2, 1, 1)
    sampled = sample_episodes(labels, shape, 20, seed, groups)
    assert not find_conflicts(sampled, groups).any()
    assert sampled.query.shape == (20, shape.ways, shape.queries)
    for classes, support, query, truth in zip(*vars(sampled).values(), strict=True):
        assert len(set(classes)) == shape.ways
        assert (labels[support] == classes[:, None]).all()
        assert (labels[query] == classes[truth]).all()
        assert len({*support.flat, *query.flat}) == support.size + query.size


def test_every_image_is_as_likely_in_every_position():
    sampled = sample_episodes(np.arange(4).repeat(5), EpisodeShape(2, 1, 3), 20_000, seed=0)
    for position in (sampled.support[:, 0, 0], sampled.query[:, 1, 2]):
        np.testing.assert_allclose(np.bincount(position), 1000, atol=110)


def test_a_longer_run_begins_with_the_same_episodes_and_seeds_differ():
    labels, shape = np.arange(9).repeat(20), EpisodeShape(5, 1, 15)
    short, long, other = (
        sample_episodes(labels, shape, n, s) for n, s in ((10, 0), (700, 0), (10, 2**32))
    )
    assert (short.query == long.query[:10]).all()
    assert (short.query != other.query).any()


def test_imbalanced_queries_have_the_dirichlet_multinomial_variance():
    sampled = sample_episodes(
        np.arange(6).repeat(100), EpisodeShape(5, 1, 15, imbalance=2), 4000, seed=0
    )
    counts = (sampled.truth == 0).sum(axis=(1, 2))
    assert counts.mean() == pytest.approx(15, abs=0.4)
    assert counts.var() == pytest.approx(75 * 0.2 * 0.8 * (75 + 10) / (1 + 10), rel=0.08)


@pytest.mark.parametrize("max_chunk_rows", [episodes.MAX_CHUNK_ROWS, 5000])
@pytest.mark.parametrize(
    ("sizes", "shape", "digest"),
    [
        ([30, 25, 40, 22, 31, 50], (5, 1, 15), "46bfabf48945bb26"),
        ([100, 90, 120, 85, 95, 99], (5, 5, 15, 2.0), "7a411016f5a73d80"),
        ([30] * 7, (5, 2, 15, 0.5), "d2b7eceb6b4209df"),
    ],
)
def test_episodes_are_those_of_format_1(sizes, shape, digest, max_chunk_rows, monkeypatch):
    monkeypatch.setattr(episodes, "MAX_CHUNK_ROWS", max_chunk_rows)
    arrays = vars(sample_episodes(make_labels(sizes), EpisodeShape(*shape), 300, 7)).values()
    assert hashlib.sha256(b"".join(a.tobytes() for a in arrays)).hexdigest()[:16] == digest


def test_a_small_class_limits_only_its_own_imbalanced_queries():
    labels = make_labels([100] * 19 + [16])
    sampled = sample_episodes(labels, EpisodeShape(5, 1, 15, imbalance=2), 3000, seed=0)
    counts = (sampled.truth[..., None] == np.arange(5)).sum(axis=(1, 2))
    assert counts[sampled.classes == 19].max() == 15
    assert counts[(sampled.classes != 19).all(axis=1)].var() == pytest.approx(
        12 * 85 / 11, rel=0.06
    )


def test_the_largest_shape_is_sampled_in_bounded_memory():
    labels = np.arange(1000).repeat(515)
    tracemalloc.start()
    sampled = sample_episodes(labels, EpisodeShape(1000, 500, 15), 2, seed=0)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 200e6
    assert len(np.union1d(sampled.support[0], sampled.query[0])) == len(labels)


def test_only_queries_that_are_copies_of_support_images_change():
    labels, groups = np.arange(6).repeat(25), np.full(150, -1)
    groups[[0, 1, 2]], groups[[30, 60]] = 0, 1  # Within a class, and across two.
    plain, separated = (
        sample_episodes(labels, EpisodeShape(5, 5, 15), 300, 0, g) for g in (None, groups)
    )
    conflicts = find_conflicts(plain, groups)
    assert 50 < conflicts.sum() < 250
    assert not find_conflicts(separated, groups).any()
    np.testing.assert_array_equal(separated.support, plain.support)
    changed = separated.query != plain.query
    np.testing.assert_array_equal(changed.any(axis=(1, 2)), conflicts)
    assert (groups[plain.query[changed]] >= 0).all()


@pytest.mark.parametrize("copies", [[0, 1], [0, 20]])
def test_episodes_that_use_every_image_keep_copies_on_one_side(copies):
    labels, groups, shape = np.arange(5).repeat(20), np.full(100, -1), EpisodeShape(5, 5, 15)
    groups[copies] = 0
    shape.check(labels, list("abcde"), "novel", 100, groups)
    sampled = sample_episodes(labels, shape, 100, 0, groups)
    assert not find_conflicts(sampled, groups).any()
    rows = np.sort(np.concatenate([sampled.support, sampled.query], axis=2).reshape(100, -1))
    assert (rows == np.arange(100)).all()


def test_a_class_of_copies_is_refused_by_name():
    labels = np.arange(5).repeat(20)
    with pytest.raises(UsageError, match=r"not copies .*: c \(0\)\. .*exclude_copies=false"):
        EpisodeShape(5, 1, 5).check(
            labels, list("abcde"), "novel", 10, np.where(labels == 2, 7, -1)
        )


def test_the_holdout_is_a_fraction_of_each_class_and_never_all_of_it():
    labels = make_labels([50, 1, 2, 21])
    assert np.bincount(labels, make_holdout_mask(labels, 0.1)).tolist() == [5, 0, 1, 2]
