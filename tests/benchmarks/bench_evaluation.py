"""The whole `eval_episodes` call, with its sampling and writing, against a loop over episodes.

The loops score generated features without controls, so we do too, unless a row says otherwise.
"""

import warnings
from importlib.util import find_spec

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

import fscli
from fscli.features.importing import resolve_features
from fscli.runtime.devices import Runtime
from fscli.store.workspace import Workspace
from tests.benchmarks.inputs import make_realistic_features, make_temporary_workdir
from tests.benchmarks.plain_classifiers import REFERENCE_LOOPS
from tests.benchmarks.timing import Row, side_by_side
from tests.feature_files import read_result_arrays, write_features

# Classifier, target, and the episodes to time on our side and on the usual one.
HEADLINE = [
    ("logreg", 30, 10_000, 150),
    ("svm", 15, 10_000, 150),
    ("tim", 20, 600, 15),
    ("pt-map", 20, 600, 4),
    ("simpleshot", 20, 10_000, 500),
    ("bd-cspn", 20, 5000, 300),
    ("laplacianshot", 20, 2000, 100),
    ("linear", 80, 2000, 4),
    ("cosine", 80, 2000, 4),
    ("prototype", None, 10_000, 1000),
]
EASYFSL = ("tim", "pt-map", "simpleshot", "bd-cspn", "laplacianshot")
AGREEMENT_CLASSIFIERS = ("simpleshot", "bd-cspn", "laplacianshot")
MIN_AGREEMENT = 0.999
# Ways, shots, dimensions and generated features an image.
OTHER_SHAPES = [(20, 5, 640, 0), (5, 1, 640, 0), (5, 5, 64, 0), (5, 5, 640, 5)]


def select_thread_count(loop):
    """The loop on one thread if that is faster, as it is where libraries' thread pools collide."""
    single = threadpool_limits.wrap(1)(loop)
    on_all, on_one = side_by_side(loop, single, rounds=1)
    return single if on_one < on_all else loop


class FeatureBenchmark:
    def __init__(self, directory, dimensions):
        self.directory, self.rng = directory, np.random.default_rng(0)
        sizes = {"base": 64, "novel": 20}
        splits = {
            k: make_realistic_features(dimensions, n, 600, self.rng) for k, n in sizes.items()
        }
        self.base, self.novel = (
            splits[k]["features"].reshape(n, 600, -1) for k, n in sizes.items()
        )
        path = write_features(directory / f"{dimensions}.h5", splits)
        self.features = resolve_features(Workspace(directory), path, "features")

    def sample_episode(self, ways, shots):
        classes = self.rng.choice(20, ways, replace=False)
        rows = np.stack(
            [self.novel[c, self.rng.choice(600, shots + 15, replace=False)] for c in classes]
        )
        support, query = (x.reshape(-1, rows.shape[2]) for x in np.split(rows, [shots], axis=1))
        return support, np.arange(ways).repeat(shots), query

    def make_fscli_run(self, source, episodes, verdict=False, **settings):
        settings |= {"verdict": verdict, "generated_weight": "equal"}

        def evaluate():
            with make_temporary_workdir(self.directory) as workdir:
                fscli.eval_episodes(source, episodes=episodes, workdir=workdir, **settings)
            return episodes

        return evaluate

    def compare(self, name, our_episodes, episodes, ways=5, shots=5, generated=0):
        source = self.features
        if generated:
            source = fscli.augment(source, method="noise", sigma=0.2, workdir=self.directory)

        def usual():
            for _ in range(episodes):
                support, labels, query = map(torch.from_numpy, self.sample_episode(ways, shots))
                extra = [support + 0.2 * torch.randn_like(support) for _ in range(generated)]
                support, labels = torch.cat([support, *extra]), labels.repeat(1 + generated)
                support, query = (torch.nn.functional.normalize(x) for x in (support, query))
                REFERENCE_LOOPS[name](support, labels, query)
            return episodes

        settings = {"ways": ways, "shots": shots, "transform": "l2", "classifier": name}
        return side_by_side(
            self.make_fscli_run(source, our_episodes, **settings), select_thread_count(usual)
        )

    def measure_agreement(self, name, episodes=200):
        """The fraction of queries that easyfsl labels as we do, at one and at five shots."""
        features = torch.nn.functional.normalize(torch.from_numpy(self.novel).flatten(0, 1))
        settings = {"classifier": name, "transform": "l2", "shots": [1, 5], "episodes": episodes}
        matches = []
        for result in fscli.eval_episodes(self.features, workdir=self.directory, **settings):
            arrays = read_result_arrays(result)
            labels = torch.arange(5).repeat_interleave(result.summary["shots"])
            stored = (
                arrays[key].reshape(episodes, -1) for key in ("support", "query", "predictions")
            )
            for support, query, predictions in zip(*stored, strict=True):
                expected = REFERENCE_LOOPS[name](features[support], labels, features[query])
                matches.append(expected.numpy() == predictions)
        return np.mean(matches)

    def compare_dc(self):
        means, covariances = self.base.mean(1), [np.cov(rows.T) for rows in self.base]

        def usual():
            support, labels, query = self.sample_episode(5, 5)
            support, query, samples = support**0.5, query**0.5, []
            for row in support:
                i, j = np.linalg.norm(means - row, axis=1).argsort()[:2]
                covariance = (covariances[i] + covariances[j]) / 2 + 0.21
                samples.append(
                    self.rng.multivariate_normal((means[i] + means[j] + row) / 3, covariance, 150)
                )
            rows, labels = np.concatenate([support, *samples]), [*labels, *labels.repeat(150)]
            LogisticRegression(max_iter=1000).fit(rows, labels).predict(query)
            return 1

        source = fscli.augment(self.features, method="dc", workdir=self.directory)
        ours = (self.make_fscli_run(source, 30, verdict, shots=5) for verdict in (False, True))
        return side_by_side(*ours, select_thread_count(usual), rounds=1)


def rows(directory):
    warnings.simplefilter("ignore")
    cases = {dimensions: FeatureBenchmark(directory, dimensions) for dimensions in (640, 64)}
    scale = 10 if Runtime.choose().cuda else 1
    for name, target, ours, usual in HEADLINE:
        if name in EASYFSL and not find_spec("easyfsl"):
            continue
        label = f"`{name}`, 5-way 5-shot, 640-d"
        if name in AGREEMENT_CLASSIFIERS:
            agreement = cases[640].measure_agreement(name)
            assert agreement >= MIN_AGREEMENT, f"{name} agrees with easyfsl on {agreement:.3%}"
            label += f" ({agreement:.3%} of queries as easyfsl)"
        yield Row(label, "episode", *cases[640].compare(name, scale * ours, usual), target)
    plain, with_verdict, usual = cases[640].compare_dc()
    yield Row("`dc`, 5-way 5-shot, 640-d", "episode", plain, usual, 50)
    yield Row("The same, with the verdict's two controls", "episode", with_verdict, usual)
    for ways, shots, dimensions, generated in OTHER_SHAPES:
        for name in ("logreg", "svm"):
            times = cases[dimensions].compare(name, scale * 2000, 40, ways, shots, generated)
            extra = f", {generated} generated an image" if generated else ""
            yield Row(
                f"`{name}`, {ways}-way {shots}-shot, {dimensions}-d{extra}", "episode", *times
            )
