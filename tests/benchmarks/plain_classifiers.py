"""The usual way to run each classifier: one episode at a time, with default settings.

Each takes support [S, D], labels [S] and query [Q, D], and returns the predicted ways [Q].
"""

from collections.abc import Callable
from functools import partial

import torch
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize


def predict_with_scikit_learn(estimator, support, labels, query):
    fitted = estimator().fit(support.numpy(), labels.numpy())
    return torch.from_numpy(fitted.predict(query.numpy()))


def predict_with_easyfsl(name, support, labels, query):
    from easyfsl import methods

    method = getattr(methods, name)()
    method.process_support_set(support, labels)
    return method(query).argmax(1)


class CosineHead(nn.Module):
    """The head of Baseline++: each class has a direction and a learned length."""

    def __init__(self, features, ways):
        super().__init__()
        self.direction = nn.Parameter(nn.Linear(features, ways).weight.detach())
        self.length = nn.Parameter(self.direction.detach().norm(dim=1))

    def forward(self, rows):
        return 2 * self.length * (normalize(rows) @ normalize(self.direction).T)


def train_head(head, support, labels, batches, weights=None):
    """The papers' optimizer, over `batches` of row numbers."""
    optimizer = torch.optim.SGD(
        head.parameters(), lr=0.01, momentum=0.9, dampening=0.9, weight_decay=1e-3
    )
    with torch.enable_grad():
        for rows in batches:
            optimizer.zero_grad()
            logits = head(support[rows])
            if weights is None:
                loss = cross_entropy(logits, labels[rows])
            else:
                loss = (
                    cross_entropy(logits, labels[rows], reduction="none") * weights[rows]
                ).mean()
            loss.backward()
            optimizer.step()


def predict_with_sgd(make_head, support, labels, query):
    head = make_head(support.shape[1], int(labels.max()) + 1)
    batches = (rows for _ in range(100) for rows in torch.randperm(len(support)).split(4))
    train_head(head, support, labels, batches)
    return head(query).argmax(1)


def predict_with_prototypes(support, labels, query):
    means = torch.stack([support[labels == way].mean(0) for way in labels.unique()])
    return (normalize(query) @ normalize(means).T).argmax(1)


REFERENCE_LOOPS: dict[str, Callable[[Tensor, Tensor, Tensor], Tensor]] = {
    "prototype": predict_with_prototypes,
    "logreg": partial(predict_with_scikit_learn, LogisticRegression),
    "svm": partial(predict_with_scikit_learn, LinearSVC),
    "linear": partial(predict_with_sgd, nn.Linear),
    "cosine": partial(predict_with_sgd, CosineHead),
    "simpleshot": partial(predict_with_easyfsl, "SimpleShot"),
    "bd-cspn": partial(predict_with_easyfsl, "BDCSPN"),
    "laplacianshot": partial(predict_with_easyfsl, "LaplacianShot"),
    "tim": partial(predict_with_easyfsl, "TIM"),
    "pt-map": partial(predict_with_easyfsl, "PTMAP"),
}
