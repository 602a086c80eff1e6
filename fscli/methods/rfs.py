"""Self-distillation (Tian et al. 2020, Rethinking Few-Shot Image Classification).

A new student learns from the labels and from the softened logits of the teacher, which is the
model that `--init` names, or else a `baseline` trained first. A teacher of another image size gets
resized images. Departure: at test time the support images are not replaced by five augmented
copies.
"""

from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from fscli.backbones._interface import POOLED_HEADS
from fscli.errors import UsageError
from fscli.images.batches import Batch
from fscli.methods._interface import Method, Terms
from fscli.methods.baseline import Baseline
from fscli.models.extractor import FeatureExtractor
from fscli.settings import Added, Options, Proportion

ADVICE = "Give --init a baseline of the same classes, or omit it to have one trained."


class Rfs(Baseline):
    defaults = {"init": "baseline", "epochs": 100, "batch_size": 64, "milestones": (0.6, 0.8)}
    evaluation = {"classifier": "logreg", "transform": "l2"}

    class Settings(Options):
        distillation: Proportion = 0.5
        """The weight of the teacher's term. The labels' term has the rest."""
        temperature: float = Field(4, gt=0)
        """What both models' logits are divided by."""
        warm_start: Annotated[bool, Added(False)] = False
        """Start the student from the teacher's weights, which suits a budget of a few epochs."""

    def start_from(self, parent: FeatureExtractor) -> None:
        classifier = getattr(parent, "classifier", None)
        if classifier is None or not isinstance(parent, Method):
            raise UsageError(f"The teacher (--init) has no classifier of base classes. {ADVICE}")
        self._check_classes(parent, classifier.out_features)
        if self.settings.warm_start:
            super().start_from(parent)
            if type(classifier) is type(self.classifier):
                self.classifier.load_state_dict(classifier.state_dict())
        backbone, size = parent.backbone, parent.backbone.preprocessing.size
        accepts_crops = (
            size == self.backbone.preprocessing.size and backbone.settings.head in POOLED_HEADS
        )

        @torch.no_grad()
        def compute_logits(images: Tensor) -> Tensor:
            if images.shape[-1] != size and not accepts_crops:
                images = F.interpolate(images, size, mode="bilinear", antialias=True)
            return classifier(backbone(images))

        # A function rather than a submodule: the teacher is neither trained nor saved.
        self.teacher = compute_logits

    def _check_classes(self, teacher: Method, class_count: int) -> None:
        expected_count, names = self.classifier.out_features, self.class_names or []
        if class_count != expected_count:
            problem = f"has {class_count} classes; the training data has {expected_count}"
        elif missing := sorted(set(names) - set(teacher.class_names or teacher.seen_classes)):
            problem = f'was trained on other classes: it lacks "{missing[0]}"'
        elif teacher.class_names not in (None, self.class_names):
            problem = "has the classes of the training data in another order"
        else:
            return
        raise UsageError(f"The teacher (--init) {problem}. {ADVICE}")

    def forward(self, batch: Batch) -> Terms:
        logits = self.classifier(self.backbone(batch.images))
        temperature, weight = self.settings.temperature, self.settings.distillation

        def compute_log_probabilities(values: Tensor) -> Tensor:
            return F.log_softmax(values / temperature, dim=1)

        target = compute_log_probabilities(self.teacher(batch.images))
        kl = F.kl_div(
            compute_log_probabilities(logits), target, reduction="batchmean", log_target=True
        )
        ce = F.cross_entropy(logits, batch.labels)
        return {"loss": (1 - weight) * ce + weight * temperature**2 * kl, "ce": ce, "kl": kl}
