"""The losses of the methods that train on plain batches, against their equations."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.distributions import Normal
from torch.testing import assert_close

from fscli.backbones.resnet12 import RAMP_STEPS, DropBlock
from fscli.images.batches import Batch
from fscli.methods.mfgn import Bank, Block
from fscli.methods.vtl import compute_kl_terms
from tests.small_methods import assert_same_loss_and_gradients, build, cross_entropy


def test_baselines():
    images, y = torch.rand(6, 3, 16, 16), torch.tensor([0, 1, 2, 3, 0, 1])
    plain, cosine = build("baseline"), build("baseline++", scale=7)
    logits = plain.backbone(images) @ plain.classifier.weight.T + plain.classifier.bias
    assert_same_loss_and_gradients(plain, plain(Batch(images, y))["loss"], cross_entropy(logits, y))
    logits = 7 * F.cosine_similarity(
        cosine.backbone(images)[:, None], cosine.classifier.weight, dim=2
    )
    assert_same_loss_and_gradients(
        cosine, cosine(Batch(images, y))["loss"], cross_entropy(logits, y)
    )


def test_rfs_distils_from_a_frozen_teacher():
    images, y = torch.rand(6, 3, 16, 16), torch.tensor([0, 1, 2, 3, 0, 1])
    student, teacher = build("rfs", distillation=0.3), build("baseline", pools=2).eval()
    student.start_from(teacher)
    logits = student.classifier(student.backbone(images))
    p = (teacher.classifier(teacher.backbone(images)) / 4).softmax(1).detach()
    kl = (p * (p / (logits / 4).softmax(1)).log()).sum(1).mean()
    expected = 0.7 * cross_entropy(logits, y) + 0.3 * 16 * kl
    assert_same_loss_and_gradients(student, student(Batch(images, y))["loss"], expected)
    assert student.state_dict().keys() == teacher.state_dict().keys()


@pytest.mark.parametrize("targets", ["fresh", "bank"])
def test_mfgn_follows_algorithm_1(targets):
    method = build("mfgn", targets=targets, masked=3, gamma=0.8, **{"lambda": 0.4})
    f, g, h = method.backbone, method.decoder, method.classifier
    images, y = torch.rand(4, 4, 3, 16, 16), torch.arange(4)
    f_i, f_j = f(images[:, 0]), f(images[:, 1:].flatten(0, 1)).view(4, 3, -1)
    batch = Batch(images, y[:, None].expand(4, 4))
    if targets == "bank":
        for j in range(3):
            method.bank.exchange(f_j[:, j], y)
        batch = Batch(images[:, 0], y)

    def mse(difference):
        return difference.square().mean()

    tokens = [f_i + g.s[0], *((g.t + g.s[j]).expand(4, -1) for j in (1, 2, 3))]
    decoded = g.blocks(torch.stack(tokens, dim=1))
    g_i, g_j = decoded[:, 0], decoded[:, 1:]
    l_mse = mse(g_i - f_i) + mse(g_j - f_j.detach())
    l_reg = mse(h(g_i) - h(f_i)) + mse(h(g_j) - h(f_j).detach())
    expected = cross_entropy(h(f_i), y) + 0.4 * l_mse + 0.8 * l_reg
    assert_same_loss_and_gradients(method, method(batch)["loss"], expected)


def test_mfgn_block_is_a_pre_norm_transformer_layer():
    block = Block(8, heads=2)
    layer = nn.TransformerEncoderLayer(8, 2, 32, 0, "gelu", batch_first=True, norm_first=True)
    layer.self_attn.in_proj_weight, layer.self_attn.in_proj_bias = block.qkv[1].parameters()
    layer.self_attn.out_proj, layer.linear1, layer.linear2 = block.merge, block.mlp[1], block.mlp[3]
    tokens = torch.randn(3, 6, 8)
    assert_close(block(tokens), layer(tokens))


def test_the_bank_holds_the_latest_features_of_each_class():
    bank, seen = Bank(classes=2, size=3, width=1), [[], []]
    for step in range(12):
        y = torch.randint(2, (7,), generator=torch.Generator().manual_seed(step))
        seeds = torch.arange(7.0)[:, None] + 7 * step
        classmates = bank.exchange(seeds, y)
        for seed, label, mates in zip(
            seeds.flatten().tolist(), y.tolist(), classmates, strict=True
        ):
            assert sorted(mates.flatten().tolist()) == sorted([*[seed] * 3, *seen[label]][-3:])
        for seed, label in zip(seeds.flatten().tolist(), y.tolist(), strict=True):
            seen[label].append(seed)


def estimate_reference_kl_terms(z, mean, sigma):
    count, terms = len(z), []
    for i in range(count):
        table = torch.stack(
            [Normal(mean[j], sigma[j], False).log_prob(z[i]) for j in range(count)]
        ).double()
        log_q = table.sum(1).logsumexp(0) - np.log(count)
        log_marginals = table.exp().mean(0).log().sum()
        log_p = Normal(0, 1, False).log_prob(z[i]).sum()
        terms.append(
            torch.stack([table[i].sum() - log_q, log_q - log_marginals, log_marginals - log_p])
        )
    return torch.stack(terms).mean(0).float()


def compute_exact_kl(mean, sigma):
    return torch.distributions.kl_divergence(Normal(mean, sigma), Normal(0, 1)).sum(1).mean()


def test_the_kl_terms_have_the_means_of_their_sampled_forms():
    torch.manual_seed(0)
    mean, sigma = torch.randn(4, 5), torch.rand(4, 5) + 0.5
    draws = mean + sigma * torch.randn(3000, 4, 5)
    ours = torch.vmap(lambda z: torch.stack(compute_kl_terms(z, mean, 2 * sigma.log())))(draws)
    sampled = torch.vmap(lambda z: estimate_reference_kl_terms(z, mean, sigma))(draws)
    assert_close(ours[:, :2], sampled[:, :2], rtol=0, atol=1e-4)
    assert float(ours[:, 2].mean()) == pytest.approx(float(sampled[:, 2].mean()), abs=0.05)
    assert_close(ours.sum(1), compute_exact_kl(mean, sigma).expand(3000))


def test_vtl_starts_with_the_prior_as_its_posterior():
    terms = build("vtl", pools=3)(Batch(torch.rand(4, 3, 16, 16), torch.arange(4)))
    assert (terms["abs_mu"], terms["sigma"]) == (0, 1)


@pytest.mark.parametrize(
    ("detach", "detach_backbone"), [(False, False), (True, False), (False, True)]
)
def test_vtl_follows_equation_11(detach, detach_backbone):
    weights = {"alpha": 3, "beta": 0.5, "reconstruction": 20, "kl_weight": 0.1, "kl_warmup": 4}
    detaching = {"detach_variance": detach, "detach_backbone": detach_backbone}
    method = build("vtl", pools=3, head="average", scale=0, **detaching, **weights)
    method.encoder[-1].reset_parameters()
    images, y = torch.rand(6, 3, 16, 16), torch.tensor([0, 1, 2, 3, 0, 1])
    torch.manual_seed(1)
    terms = method(Batch(images, y))

    x = method.backbone.maps(images)
    branch_x = x.detach() if detach_backbone else x
    z_i, (mean, logvar) = x.mean((2, 3)), method.encoder(branch_x).chunk(2, 1)
    torch.manual_seed(1)
    z_v = mean + logvar.exp().sqrt() * torch.randn(6, 8)
    x_hat = method.decoder(method.expand(branch_x.mean((2, 3)) + (z_v.detach() if detach else z_v)))
    mi, tc, _ = estimate_reference_kl_terms(z_v, mean, logvar.exp().sqrt())
    dimension_kl = compute_exact_kl(mean, logvar.exp().sqrt()) - mi - tc
    l_intra = 20 * (x.detach() - x_hat).square().mean() + 0.1 / 4 * (mi + 3 * tc + dimension_kl)
    w = method.classifier.weight
    expected = cross_entropy(z_i @ w.T, y) + l_intra + 0.5 * cross_entropy((z_i + z_v) @ w.T, y)
    assert_same_loss_and_gradients(method, terms["loss"], expected)
    assert_close(terms["abs_mu"], mean.abs().mean())
    assert_close(terms["sigma"], logvar.exp().sqrt().mean())
    assert terms["active_dimensions"] == (np.var(mean.detach().numpy(), axis=0) > 0.01).sum()


def test_dropblock_drops_whole_squares_and_keeps_the_mean():
    torch.manual_seed(0)
    layer = DropBlock(rate=0.1, size=3)
    layer.steps.fill_(RAMP_STEPS)
    out = layer(torch.ones(64, 16, 10, 10))
    dropped = (out == 0).float()
    squares = F.max_pool2d(F.pad(-F.max_pool2d(-dropped, 3, 1), [2] * 4), 3, 1)
    assert torch.equal(squares, dropped)
    assert float(dropped.mean()) == pytest.approx(0.1, abs=0.015)
    assert float(out.mean()) == pytest.approx(1, abs=1e-4)
