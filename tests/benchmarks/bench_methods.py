"""A training step and an evaluation episode of every episodic method, with Conv4 at 32 px.

The usual way is the method's plain form (tests/methods/plain_methods.py), one episode at a time, on
the same backbone and stored fields. Where easyfsl has the method, a further row compares with it.
The times are CPU times on one thread.
"""

import functools
import statistics
import time
from importlib.util import find_spec

import torch
import torch.nn.functional as F

from fscli.cli.process import configure_process
from fscli.images.batches import Batch
from fscli.methods._interface import load_method
from tests.benchmarks.timing import Row
from tests.methods import plain_methods as plain
from tests.small_methods import build

WAYS, SHOTS, QUERIES, SIZE = 5, 5, 15, 32
LIBRARY_SOLVERS = ("r2d2", "metaoptnet")
"""Their plain forms call scikit-learn, which gives no gradient."""
IMAGES_PER_EPISODE = 12_000 / 10_000
"""CIFAR-FS's novel images, each extracted once, over the episodes of an evaluation."""


def measure_cpu_times(*functions, rounds=3):
    """The median of each function's times. They alternate, after one round to warm up."""
    times = [[] for _ in functions]
    for _ in range(rounds + 1):
        for record, function in zip(times, functions, strict=True):
            start = time.process_time()
            function()
            record.append(time.process_time() - start)
    return [statistics.median(record[1:]) for record in times]


def make_images(*shape):
    """Smooth patterns, since a random network gives noise images nearly equal features."""
    coarse = torch.rand(torch.Size(shape).numel(), 3, 3, 3)
    return F.interpolate(coarse, SIZE, mode="bilinear").unflatten(0, shape)


def measure_training(name, method):
    ways, shots, queries = (getattr(method.settings, n) for n in ("ways", "shots", "queries"))
    images = make_images(1, ways, shots + queries)
    batch = Batch(images, (torch.arange(ways) % 4)[None, :, None].expand(images.shape[:3]))

    def compute_plain_loss():
        support, query = method.encode_episodes(batch)
        return method.compute_terms(plain.PLAIN_SCORERS[name](method, support[0], query[0])[None])

    steps = [lambda: method(batch)["loss"].backward()]
    if name not in LIBRARY_SOLVERS:
        steps.append(lambda: compute_plain_loss()["loss"].backward())
    unit = f"episode of {ways * (shots + queries)}"
    return Row(f"`{name}`, forward and backward", unit, *measure_cpu_times(*steps, rounds=2))


def encode_episodes(method, images):
    encoded = method.encode(images.flatten(0, 2)).contiguous().unflatten(0, images.shape[:3])
    return encoded[:, :, :SHOTS], encoded[:, :, SHOTS:].flatten(1, 2)


@torch.no_grad()
def measure_evaluation(name, method):
    support, query = encode_episodes(method, make_images(1, WAYS, SHOTS + QUERIES))
    count = max(1, min(32, 2**21 // (support.nbytes + query.nbytes)))  # As the evaluator batches.
    batch = [x.repeat_interleave(count, dim=0) for x in (support, query)]
    ours, usual = measure_cpu_times(
        lambda: method.score(*batch),
        lambda: plain.PLAIN_SCORERS[name](method, support[0], query[0]),
    )
    target = 20 if name == "deepemd" else None
    return Row(f"`{name}`, head", "5-shot episode", ours / count, usual, target)


@torch.no_grad()
def compare_deepemd_with_exact_solver(method):
    support, query = encode_episodes(method, make_images(1, WAYS, SHOTS + QUERIES))
    exact = functools.partial(plain.score_deepemd, solve=plain.solve_linear_program)
    scores = {}
    times = measure_cpu_times(
        lambda: scores.update(ours=method.score(support, query)[0]),
        lambda: scores.update(exact=exact(method, support[0], query[0])),
        rounds=1,
    )
    error = (scores["ours"] - scores["exact"]).abs().mean()
    name = f"`deepemd` against a linear program per pair (logits differ by {error:.2f})"
    return Row(name, "5-shot episode", *times, 20)


def build_easyfsl(name, method):
    from easyfsl import methods, modules

    if name == "protonet":
        return methods.PrototypicalNetworks()
    if name == "relationnet":
        relation = torch.nn.Sequential(method.joint, method.relation)
        return methods.RelationNetworks(feature_dimension=64, relation_module=relation)
    width, ours = method.backbone.dimensions, method.attention
    layer = modules.MultiHeadAttention(1, width, width, width)
    layer.w_qs, layer.w_ks, layer.w_vs = ours.query, ours.key, ours.value
    layer.fc, layer.layer_norm = ours.output, ours.norm
    return methods.FEAT(attention_module=layer)


@torch.no_grad()
def compare_with_easyfsl(name, method, episode_count=40):
    """easyfsl's usual loop runs the backbone in every episode, and fscli once per image."""
    theirs, labels = build_easyfsl(name, method).eval(), torch.arange(WAYS).repeat_interleave(SHOTS)
    images = make_images(1, WAYS, 3 * (SHOTS + QUERIES))
    encoded = method.encode(images.flatten(0, 2)).unflatten(0, images.shape[1:3])
    indices = torch.rand(episode_count, *encoded.shape[:2]).argsort()[..., : SHOTS + QUERIES]
    episodes = encoded[torch.arange(WAYS)[:, None], indices]
    support, query = episodes[:, :, :SHOTS], episodes[:, :, SHOTS:].flatten(1, 2)
    scores = {}

    def score_with_easyfsl(support, query):
        theirs.process_support_set(support.flatten(0, 1), labels)
        return theirs(query)

    ours, usual, backbone = measure_cpu_times(
        lambda: scores.update(ours=method.score(support, query)),
        lambda: scores.update(theirs=torch.stack(list(map(score_with_easyfsl, support, query)))),
        lambda: method.encode(images.flatten(0, 2)[:100]),
        rounds=1,
    )
    agreement = (scores["ours"].argmax(2) == scores["theirs"].argmax(2)).float().mean()
    ours, usual = ours / episode_count, usual / episode_count
    yield Row(f"`{name}` against easyfsl ({agreement:.2%} agree), head", "episode", ours, usual)
    ours, usual = ours + IMAGES_PER_EPISODE * backbone / 100, usual + backbone
    yield Row(f"`{name}` against easyfsl, from images", "episode", ours, usual, 20)


def rows(directory):
    configure_process()
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    for name in sorted(plain.PLAIN_SCORERS):
        shape = {
            k: v for k, v in load_method(name).defaults.items() if k in ("ways", "shots", "queries")
        }
        method = build(name, SIZE, widths=(64,) * 4, **shape).to(memory_format=torch.channels_last)
        if name == "feat":
            method.attention.output.reset_parameters()
        yield measure_training(name, method)
        yield measure_evaluation(name, method.eval())
        if name == "deepemd":
            yield compare_deepemd_with_exact_solver(method)
        if name in ("protonet", "relationnet", "feat") and find_spec("easyfsl"):
            yield from compare_with_easyfsl(name, method)
    torch.set_num_threads(thread_count)
