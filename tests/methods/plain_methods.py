"""Each episodic method in its usual form, with loops over the queries and the classes.

A function scores one episode: support [W, K, ...] and queries [Q, ...] to [Q, W]. They take only
their weights from the method. The tests use them as oracles, and the benchmark as baselines.
"""

import copy

import numpy as np
import scipy.optimize
import torch
import torch.nn.functional as F
from sklearn.linear_model import Ridge
from sklearn.svm import LinearSVC


def score_pairs(score, support, query):
    return torch.stack([torch.stack([score(shots, q) for shots in support]) for q in query])


def to_rows(maps):
    """[..., C, h, w] to one row per position."""
    return maps.reshape(-1, maps.shape[-3], maps.shape[-1] ** 2).transpose(1, 2).flatten(0, 1)


def get_labels(support):
    return torch.arange(len(support), device=support.device).repeat_interleave(support.shape[1])


def score_protonet(method, support, query):
    scale = method.log_scale.exp()
    return score_pairs(lambda s, q: -scale * (q - s.mean(0)).square().mean(), support, query)


def score_meta_baseline(method, support, query):
    return method.tau * score_pairs(
        lambda s, q: F.cosine_similarity(s.mean(0), q, 0), support, query
    )


def score_shot_free(method, support, query):
    """The queries have unit length."""
    return method.scale * score_pairs(
        lambda s, q: 2 * q @ F.normalize(s.mean(0), dim=0) - 2, support, query
    )


def score_matchingnet(method, support, query):
    scale = method.log_scale.exp()
    mass = score_pairs(
        lambda s, q: (scale * F.cosine_similarity(s, q[None])).exp().sum(), support, query
    )
    return (mass / mass.sum(1, keepdim=True)).log()


def score_relationnet(method, support, query):
    def relate(shots, q):
        return method.relation(method.joint(torch.cat([shots.mean(0), q])[None])).squeeze()

    return score_pairs(relate, support, query)


def score_r2d2(method, support, query):
    ridge = Ridge(alpha=method.log_penalty.exp().item(), fit_intercept=False)
    ridge.fit(support.flatten(0, 1), F.one_hot(get_labels(support)))
    return method.log_scale.exp() * torch.tensor(ridge.predict(query), dtype=torch.float32)


def score_metaoptnet(method, support, query):
    # Adding the identity to the kernel is the same as giving each support row a feature of its own.
    labels = get_labels(support)
    svm = LinearSVC(C=0.1, multi_class="crammer_singer", fit_intercept=False, tol=1e-9)
    svm.fit(np.hstack([support.flatten(0, 1), np.eye(len(labels))]), labels)
    return query @ torch.tensor(svm.coef_[:, : query.shape[1]], dtype=torch.float32).T


def score_dn4(method, support, query):
    def sum_nearest(shots, q):
        cosines = F.normalize(to_rows(q)) @ F.normalize(to_rows(shots)).T
        return cosines.topk(method.settings.neighbours).values.sum()

    return method.log_scale.exp() * score_pairs(sum_nearest, support, query)


def score_covamnet(method, support, query):
    def compute_similarity(shots, q):
        centered = to_rows(q) - to_rows(q).mean(0)
        return (centered @ to_rows(shots).T.cov() @ centered.T).diagonal() @ method.filter

    return score_pairs(compute_similarity, support, query)


def score_frn(method, support, query):
    def score_class(shots):
        s = to_rows(shots)
        penalty = len(s) / s.shape[1] * method.alpha.exp()
        hat = method.beta.exp() * s.T @ (s @ s.T + penalty * torch.eye(len(s))).inverse() @ s
        return torch.stack([(q @ hat - q).square().sum(1).mean() for q in map(to_rows, query)])

    return -method.gamma * torch.stack([score_class(shots) for shots in support], dim=1)


def score_atl_net(method, support, query):
    s, settings = to_rows(support), method.settings
    g_s, scores = F.normalize(method.g(s)), []
    for q in map(to_rows, query):
        g_q = F.normalize(method.g(q))
        v = settings.threshold_min + settings.threshold_range * method.threshold(g_q)
        a = F.normalize(torch.sigmoid(50 * (g_q @ g_s.T - v)), p=1)
        weighted = a * (F.normalize(q) @ F.normalize(s).T)
        scores.append(torch.stack([30 * x.sum(1).mean() for x in weighted.chunk(len(support), 1)]))
    return torch.stack(scores)


def solve_linear_program(cosines, supply, demand):
    identity, ones = np.eye(len(supply)), np.ones(len(supply))
    masses = [x.double().numpy() / x.double().sum().item() for x in (supply, demand)]
    costs = 1 - cosines.flatten().numpy()
    constraints = np.vstack([np.kron(identity, ones), np.kron(ones, identity)])
    result = scipy.optimize.linprog(costs, A_eq=constraints, b_eq=np.hstack(masses))
    return torch.tensor(result.x, dtype=torch.float32).view_as(cosines)


def solve_sinkhorn(cosines, supply, demand, epsilon=0.05, steps=20):
    kernel, v = ((cosines - 1) / epsilon).exp(), demand
    for _ in range(steps):
        u = supply / (kernel @ v)
        v = demand / (kernel.T @ u)
    return u.diag() @ kernel @ v.diag()


def score_deepemd(method, support, query, solve=solve_sinkhorn):
    def compute_emd(shots, q):
        q, s = to_rows(q), to_rows(shots.mean(0))
        masses = [F.normalize((a @ b.mean(0)).relu() + 1e-3, 1, 0) for a, b in ((q, s), (s, q))]
        q, s = (F.normalize(x - x.mean(1, keepdim=True)) for x in (q, s))
        with torch.no_grad():
            flow = solve(q @ s.T, *masses)
        return 12.5 * (flow * (q @ s.T)).sum()

    return score_pairs(compute_emd, support, query)


def align_maps(method, shots, q):
    a, b = to_rows(shots.mean(0)), to_rows(q)
    t = (method.alignment(a) @ method.alignment(b).T / a.shape[1] ** 0.5).softmax(dim=0)
    return t.T @ a, b


def score_lrpabn(method, support, query):
    def compare(shots, q):
        aligned, b = align_maps(method, shots, q)
        z = (method.u(aligned) * method.v(b)).mean(0)
        z = z / (z.abs() + 1e-6).sqrt()
        return method.comparator(len(z) ** 0.5 * z / z.norm())[0]

    return score_pairs(compare, support, query)


def attend(layer, nodes, mask=None):
    q, k, v = (projection(nodes)[None] for projection in (layer.query, layer.key, layer.value))
    return layer.norm(nodes + layer.output(F.scaled_dot_product_attention(q, k, v, mask)[0]))


def score_feat(method, support, query):
    prototypes = attend(method.attention, support.mean(1))
    return -(query[:, None] - prototypes).square().sum(2) / method.settings.temperature


def predict_hgnn(method, support, query):
    """The probabilities of both graphs, from one masked graph for each query."""

    def predict(layer, nodes, q):
        mask = torch.ones(len(nodes) + 1, len(nodes) + 1, dtype=torch.bool)
        mask[:-1, -1] = False
        updated = attend(layer, torch.cat([nodes, q[None]]), mask)
        prototypes = torch.stack([rows.mean(0) for rows in updated[:-1].chunk(len(support))])
        distances = (prototypes - updated[-1]).square().sum(1)
        return (-distances / method.settings.temperature).softmax(0)

    graphs = (
        (method.prototype_graph, support.mean(1)),
        (method.instance_graph, support.flatten(0, 1)),
    )
    return [torch.stack([predict(layer, nodes, q) for q in query]) for layer, nodes in graphs]


def score_hgnn(method, support, query):
    return (sum(predict_hgnn(method, support, query)) / 2).log()


def score_adacnn(method, support, query):
    def predict(neurons):
        return method.head(method.backbone.embed(neurons.view(1, *method.backbone.map_shape)))[0]

    width, values, logit_values = method.backbone.dimensions, [], []
    rows = support.flatten(0, 1)
    for row, y in zip(rows, F.one_hot(get_labels(support)), strict=True):
        error = predict(row[:-width]).softmax(0) - y
        values.append(method.value((row[:-width, None] > 0) * error)[:, 0])
        logit_values.append(-method.log_gain.exp() * error)
    scores = []
    for q in query:
        cosines = F.cosine_similarity(rows[:, -width:], q[None, -width:])
        attention = (method.log_scale.exp() * cosines).softmax(0)
        shifted = q[:-width] + (attention @ torch.stack(values)).relu()
        scores.append(predict(shifted) + attention @ torch.stack(logit_values))
    return torch.stack(scores)


def score_metairnet_fusion(method, support, query):
    return score_protonet(method, support.flatten(1, 2), query[:, 0])


@torch.enable_grad()
def score_mtl(method, support, query):
    head = copy.deepcopy(method.head).requires_grad_()
    optimizer = torch.optim.SGD(head.parameters(), lr=method.settings.inner_lr)
    for _ in range(method.settings.inner_steps):
        optimizer.zero_grad()
        F.cross_entropy(head(support.flatten(0, 1).detach()), get_labels(support)).backward()
        optimizer.step()
    return head(query)


def adapt_weights(method, network, weights, support):
    """MAML's inner loop. The last two weights are the head's."""
    settings = method.settings
    second_order = torch.is_grad_enabled() and not getattr(settings, "first_order", False)
    factors = [getattr(settings, "inner_backbone_factor", 1)] * (len(weights) - 2) + [1, 1]
    with torch.enable_grad():
        weights = [w if w.requires_grad else w.clone().requires_grad_() for w in weights]
        for _ in range(settings.inner_steps):
            loss = F.cross_entropy(network(weights, support.flatten(0, 1)), get_labels(support))
            gradients = torch.autograd.grad(loss, weights, create_graph=second_order)
            steps = zip(weights, factors, gradients, strict=True)
            weights = [w - factor * settings.inner_lr * g for w, factor, g in steps]
    return weights


def score_anil(method, support, query):
    weights = list(method.head.parameters())
    return F.linear(query, *adapt_weights(method, lambda w, x: F.linear(x, *w), weights, support))


def score_maml(method, support, query):
    count, backbone = support.shape[:2].numel(), method.backbone

    def network(weights, images):
        x = (images - backbone.mean) / backbone.std
        for block, (kernel, scale, shift) in enumerate(
            zip(*(weights[i:12:3] for i in range(3)), strict=True)
        ):
            x = F.conv2d(x, kernel, padding=1)
            if len(x) == count:
                x = F.batch_norm(x, None, None, scale, shift, training=True)
            else:
                variance, mean = torch.var_mean(x[:count], (0, 2, 3), correction=0, keepdim=True)
                x = (x - mean) / (variance + 1e-5).sqrt() * scale[:, None, None] + shift[
                    :, None, None
                ]
            x = F.max_pool2d(x.relu(), 2) if block < backbone.settings.pools else x.relu()
        return F.linear(backbone.embed(x), *weights[12:])

    weights = adapt_weights(method, network, list(method.parameters()), support)
    return network(weights, torch.cat([support.flatten(0, 1), query]))[count:]


def embed_mattml_task(method, support):
    sequence = torch.cat([support.flatten(0, 1).mean((2, 3)), F.one_hot(get_labels(support))], 1)
    return method.encoder(sequence)[0].mean(0), sequence


def score_mattml(method, support, query):
    def apply_cbam(x, squeeze, excite, kernel):
        gate = sum((p @ squeeze).relu() @ excite for p in (x.mean((2, 3)), x.amax((2, 3))))
        x = x * gate.sigmoid()[:, :, None, None]
        planes = torch.stack([x.mean(1), x.amax(1)], dim=1)
        return (x * F.conv2d(planes, kernel[None], padding=3).sigmoid()).mean((2, 3))

    def network(weights, maps):
        pooled = [apply_cbam(maps, *(w[module] for w in weights[:3])) for module in range(2)]
        return F.linear(torch.cat(pooled, dim=1), *weights[3:])

    gate = method.gate(embed_mattml_task(method, support)[0]).sigmoid()
    weights = [method.squeeze, method.excite, method.spatial]
    weights += [method.head.weight * gate.view_as(method.head.weight), method.head.bias]
    return network(adapt_weights(method, network, weights, support), query)


PLAIN_SCORERS = {
    name.removeprefix("score_").replace("_", "-"): function
    for name, function in list(globals().items())
    if name.startswith("score_") and function is not score_pairs
}
