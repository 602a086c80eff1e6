"""The episodic methods' scores, losses and gradients, against their plain forms."""

import functools

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from fscli.errors import UsageError
from fscli.images.batches import Batch
from fscli.methods import METHODS, _layers
from fscli.methods._interface import Method, load_method
from fscli.methods.dn4 import select_candidates
from tests.conftest import DEVICES
from tests.methods import plain_methods as plain
from tests.methods.plain_methods import PLAIN_SCORERS
from tests.small_methods import assert_same_loss_and_gradients, build, cross_entropy

WAYS, SHOTS, QUERIES = 3, 2, 4
SHAPE = {"ways": WAYS, "shots": SHOTS, "queries": QUERIES}
TARGETS = torch.arange(WAYS).repeat_interleave(QUERIES)
NOT_DIFFERENTIABLE = {"r2d2", "metaoptnet", "mtl"}  # Their oracles are libraries' solvers.


def build_perturbed(name, size=32, **settings):
    """Initial values such as a scale of 1, or V equal to U, would hide a mistake in their use."""
    method = build(name, size, **SHAPE | settings).eval()
    with torch.no_grad():
        for key, parameter in method.named_parameters():
            if not key.startswith("backbone.") and key != "scale":
                parameter += 0.05 * torch.randn_like(parameter)
    return method


def make_inputs(method):
    """Two episodes. Half of the values are zero, as after a ReLU."""
    size = method.backbone.preprocessing.size
    shape = method.encode(torch.rand(1, 3, size, size)).shape[1:]
    leading_shapes = (2, WAYS, SHOTS), (2, QUERIES)
    return [(2 * torch.randn(*x, *shape) + 0.5).relu().requires_grad_() for x in leading_shapes]


def score_each(score, method, support, query):
    return torch.stack([score(method, s, q) for s, q in zip(support, query, strict=True)])


def make_batch(size=16):
    labels = torch.tensor([[3, 0, 2], [1, 2, 0]])[..., None].expand(-1, -1, SHOTS + QUERIES)
    return Batch(torch.rand(*labels.shape, 3, size, size), labels)


def test_every_learned_head_has_a_plain_form():
    names = {n for n in METHODS.names() if load_method(n).score is not Method.score}
    assert names - {"best"} == set(PLAIN_SCORERS)


@pytest.mark.parametrize("name", sorted(PLAIN_SCORERS.keys() - {"maml"}))
def test_scores_and_gradients_match_the_plain_form(name, monkeypatch):
    method = build_perturbed(name, **({"pools": 3} if name == "mattml" else {}))
    support, query = make_inputs(method)
    if name in NOT_DIFFERENTIABLE:
        support, query = support.detach(), query.detach()
    expected = score_each(PLAIN_SCORERS[name], method, support, query)
    assert (expected - expected.mean(dim=2, keepdim=True)).abs().max() > 1e-2
    scores = method.score(support, query)
    assert_close(scores, expected, rtol=1e-3, atol=1e-3)
    if name not in NOT_DIFFERENTIABLE:
        inputs = [support, query, *(p for p in method.parameters() if p.requires_grad)]
        probe = torch.randn_like(scores) / scores.abs().max().item()
        ours, theirs = (
            torch.autograd.grad(x, inputs, probe, materialize_grads=True)
            for x in (scores, expected)
        )
        assert_close(ours, theirs, rtol=5e-3, atol=1e-3)

    monkeypatch.setattr(_layers, "CPU_CHUNK_ELEMENTS", 2**15 if name in ("dn4", "atl-net") else 1)
    with torch.no_grad():  # As in evaluation, and in several chunks.
        assert_close(
            method.requires_grad_(False).score(support, query), expected, rtol=1e-3, atol=1e-3
        )


@pytest.mark.parametrize("name", ["adacnn", "anil", "maml", "mattml", "mtl"])
def test_a_meta_learned_head_scores_fewer_ways_and_refuses_more(name):
    method = build(name, ways=WAYS, inner_steps=1).eval()
    support, query = make_inputs(method)
    assert method.score(support[:, :2], query).shape == (2, QUERIES, 2)
    with pytest.raises(UsageError, match="trained for 3 ways, and cannot score 6"):
        method.score(support.repeat_interleave(2, dim=1), query)


def test_maml_adapts_a_backbone_whose_batch_norm_has_no_weights(monkeypatch):
    settings = {"patch_size": 2, "widths": (24, 4, 4, 4), "pools": 3}
    method = build("maml", ways=WAYS, inner_steps=1, **settings).eval()
    method.start_from(build("baseline", **settings))
    support, query = torch.rand(2, WAYS, SHOTS, 3, 16, 16), torch.rand(2, QUERIES, 3, 16, 16)
    with torch.no_grad():
        fused = method.score(support, query)
        monkeypatch.setattr(method, "should_vectorize", lambda: True)
        assert_close(method.score(support, query), fused, rtol=1e-3, atol=1e-4)


def test_metaoptnet_gradient_is_that_of_the_exact_svm():
    method = build("metaoptnet")
    support, query = 3 * torch.rand(1, WAYS, SHOTS, 12), torch.rand(1, QUERIES, 12)
    probe, direction = torch.randn(QUERIES, WAYS), torch.randn(WAYS, SHOTS, 12)
    scores = method.score(support.requires_grad_(), query)
    (gradient,) = torch.autograd.grad((scores * probe).sum(), support)
    up, down = (
        plain.score_metaoptnet(method, support[0].detach() + step * direction, query[0])
        for step in (1e-3, -1e-3)
    )
    slope = ((up - down) * probe).sum() / 2e-3
    assert float((gradient * direction).sum()) == pytest.approx(float(slope), rel=0.02)


@pytest.mark.parametrize("k", [1, 2, 3, 5, 8])
def test_dn4_candidates_include_the_largest_values(k):
    torch.manual_seed(0)
    for count in (k, k + 1, 2 * k + 1, 64, 77):
        values = torch.randint(40, (count, 200)).float()  # With ties.
        candidates = torch.cat(select_candidates(values, k))
        assert torch.equal(candidates.topk(k, dim=0).values, values.topk(k, dim=0).values)


def test_deepemd_approximates_the_exact_earth_movers_distance():
    method = build("deepemd", 32, epsilon=0.03, solver_steps=300)
    support, query = (x.detach()[:1] for x in make_inputs(method))
    exact = functools.partial(plain.score_deepemd, solve=plain.solve_linear_program)
    gap = score_each(exact, method, support, query) - method.score(support, query)
    assert gap.min() > -0.01 and gap.max() < 0.01 * 12.5, "within 0.01 of the mean cosine"


def test_deepemd_pools_large_maps_to_its_grid():
    assert build("deepemd", 84).encode(torch.rand(2, 3, 84, 84)).shape[2:] == (5, 5)


def compute_relation_loss(scores):
    return (scores.sigmoid() - torch.eye(WAYS)[TARGETS]).square().mean()


def compute_feat_term(method, support, query):
    by_class = torch.cat([support, query.unflatten(0, (WAYS, -1))], dim=1)
    centers = torch.stack([plain.attend(method.attention, rows).mean(0) for rows in by_class])
    logits = -(by_class.flatten(0, 1)[:, None] - centers).square().sum(2) / 16
    return cross_entropy(logits, plain.get_labels(by_class))


def compute_lrpabn_term(method, support, query):
    pairs = [plain.align_maps(method, support[y], q) for y, q in zip(TARGETS, query, strict=True)]
    return sum((aligned - b).square().mean() for aligned, b in pairs) / len(pairs)


def compute_mattml_term(method, support, query):
    task, sequence = plain.embed_mattml_task(method, support)
    decoded = method.reconstruct(method.decoder(task.expand(len(sequence), -1))[0])
    return (decoded - sequence.detach()).square().mean()


def compute_plain_loss(name, method, support, query):
    if name == "hgnn":
        p, q = plain.predict_hgnn(method, support, query)
        divergence = (p * (p / q).log() + q * (q / p).log()).sum(1).mean()
        return F.nll_loss(p.log(), TARGETS) + F.nll_loss(q.log(), TARGETS) + 0.7 * divergence
    scores = PLAIN_SCORERS[name](method, support, query)
    is_relation = name in ("relationnet", "lrpabn")
    loss = compute_relation_loss(scores) if is_relation else cross_entropy(scores, TARGETS)
    weight, compute_term = {
        "feat": (0.7, compute_feat_term),
        "lrpabn": (0.7, compute_lrpabn_term),
        "mattml": (0.01, compute_mattml_term),
    }.get(name, (0, lambda *_: 0))
    return loss + weight * compute_term(method, support, query)


@pytest.mark.parametrize("name", ["protonet", "relationnet", "feat", "hgnn", "lrpabn", "mattml"])
def test_losses_match_the_plain_form(name):
    weights = dict.fromkeys(["contrastive_weight", "consistency_weight", "alignment_weight"], 0.7)
    method, batch = build_perturbed(name, 16, **weights), make_batch()
    method.backbone.train()  # Batch statistics make the features differ between images.
    encoded = method.encode(batch.images.flatten(0, 2)).unflatten(0, batch.labels.shape)
    losses = [
        compute_plain_loss(name, method, x[:, :SHOTS], x[:, SHOTS:].flatten(0, 1)) for x in encoded
    ]
    assert_same_loss_and_gradients(method, method(batch)["loss"], sum(losses) / 2)


def test_shot_free_classifies_every_image_among_the_episode_classes():
    method, batch = build("shot-free", **SHAPE), make_batch()
    lifted = method.lift(method.backbone(batch.images.flatten(0, 2))).view(2, -1, 16)
    losses = []
    for rows, labels in zip(lifted, batch.labels, strict=True):
        models = F.normalize(method.class_models[labels[:, 0]])
        logits = -method.scale * (F.normalize(rows)[:, None] - models).square().sum(2)
        losses.append(cross_entropy(logits, plain.get_labels(labels)))
    assert_same_loss_and_gradients(method, method(batch)["loss"], sum(losses) / 2)


@pytest.mark.parametrize("first_order", [False, True])
@pytest.mark.parametrize("vectorized", [False, True])
@pytest.mark.parametrize("device", DEVICES)
def test_maml_matches_a_plain_inner_loop(first_order, vectorized, device, monkeypatch):
    settings = {"inner_steps": 2, "inner_lr": 0.1, "inner_backbone_factor": 0.7}
    method = build("maml", ways=WAYS, first_order=first_order, **settings)
    method.to(device, memory_format=torch.channels_last)
    support, query = torch.rand(2, WAYS, SHOTS, 3, 16, 16), torch.rand(2, QUERIES, 3, 16, 16)
    support, query, probe = (x.to(device) for x in (support, query, torch.randn(2, QUERIES, WAYS)))
    batch_norm = F.batch_norm

    def refuse_batched_input(input, *arguments, **keywords):
        """As on CUDA. The CPU's kernel does have a batching rule."""
        assert "BatchedTensor" not in repr(input[:0])
        return batch_norm(input, *arguments, **keywords)

    monkeypatch.setattr(F, "batch_norm", refuse_batched_input)
    monkeypatch.setattr(method, "should_vectorize", lambda: vectorized)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        expected = score_each(plain.score_maml, method, support, query)
        scores = method.score(support, query)
        assert_same_loss_and_gradients(method, (scores * probe).mean(), (expected * probe).mean())
        with torch.no_grad():
            assert_close(method.eval().score(support, query), expected, rtol=1e-3, atol=1e-3)
