"""MetaIRNet's image fusion without its GAN (Tsutsui, Fu and Crandall 2019, Meta-Reinforced Data).

Two encoders see a support image x and an auxiliary image x', and a linear layer gives a 3 × 3 grid
of weights w. The blend w x + (1 − w) x' joins the class of x in a ProtoNet, whose loss trains all.

The paper's x' comes from a BigGAN that is fine-tuned on x. Here it is the mirror image of x, with
color jitter during training, or else the most similar image in `auxiliary_directory`, which any
generator can fill. Results are therefore not comparable with the paper's. Other departures: the two
encoders are narrow Conv4s, w starts at 0.5, and the distances are scaled as in our `protonet`.
"""

import math

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from fscli.backbones._interface import Backbone
from fscli.backbones.conv4 import block
from fscli.classifiers._math import compute_squared_distances
from fscli.errors import UsageError
from fscli.features.format import Fields
from fscli.images.augment import Augmentation
from fscli.images.batches import Batch
from fscli.methods._auxiliary_images import AuxiliaryImages, scan_directory
from fscli.methods._interface import EpisodeSettings, EpisodicMethod, Terms
from fscli.settings import PathText, Values

GRID, ENCODER_WIDTH = 3, 16
COLOR_JITTER = Augmentation(crop="none", flip=False)


def make_encoder(pools: int) -> nn.Sequential:
    blocks = (block(ENCODER_WIDTH if i else 3, ENCODER_WIDTH, i < pools) for i in range(4))
    return nn.Sequential(*blocks, nn.Flatten())


class MetaIrNetFusion(EpisodicMethod):
    # The paper only mirrors its images, which also keeps each one close to its auxiliary image.
    defaults = EpisodicMethod.defaults | {"shots": 1, "crop": "none", "jitter": 0}
    backbone_defaults = {"conv4": {"pools": 4, "head": "flatten"}}
    head_input = "original_and_fused"

    class Settings(EpisodeSettings):
        auxiliary_directory: PathText | None = None
        """Images at any depth, such as a generator's reconstructions. The model stores them."""
        auxiliary_count: int = Field(0, ge=0)
        """Their number. It is filled in from the directory."""
        auxiliary_digest: str = ""
        """A hash of their content. It is filled in from the directory."""

        @model_validator(mode="before")
        @classmethod
        def describe_directory(cls, values: Values) -> Values:
            """Stored settings have the digest, so loading a model reads no directory."""
            if not values.get("auxiliary_directory"):
                return values | {"auxiliary_count": 0, "auxiliary_digest": ""}
            if values.get("auxiliary_digest"):
                return values
            files, digest = scan_directory(str(values["auxiliary_directory"]))
            return values | {"auxiliary_count": len(files), "auxiliary_digest": digest}

    def __init__(self, backbone: Backbone, settings: Settings, classes: int) -> None:
        super().__init__(backbone, settings, classes)
        size = backbone.preprocessing.size
        pools = min(4, int(math.log2(size)) - 1)
        self.image_encoder, self.auxiliary_encoder = make_encoder(pools), make_encoder(pools)
        self.fusion = nn.Linear(2 * ENCODER_WIDTH * (size >> pools) ** 2, GRID**2)
        nn.init.zeros_(self.fusion.weight)
        nn.init.constant_(self.fusion.bias, 0.5)
        self.log_scale = nn.Parameter(torch.tensor(math.log(16)))
        count = settings.auxiliary_count
        self.auxiliary = AuxiliaryImages(count, backbone.preprocessing) if count else None

    def load_training_inputs(self) -> None:
        settings = self.settings
        if settings.auxiliary_directory:
            files, digest = scan_directory(settings.auxiliary_directory)
            expected = settings.auxiliary_count, settings.auxiliary_digest
            if self.auxiliary is None or (len(files), digest) != expected:
                raise UsageError(
                    f"auxiliary_directory={settings.auxiliary_directory} does not match "
                    "auxiliary_count and auxiliary_digest. Leave those two unset."
                )
            self.auxiliary.read_files(files)

    def get_auxiliary_images(self, images: Tensor) -> Tensor:
        """x' for each of the images [B, 3, H, W]. A subclass can supply any other source."""
        if self.auxiliary is not None:
            return self.auxiliary(images)
        mirrored = images.flip(-1)
        return COLOR_JITTER(mirrored) if self.training else mirrored

    def fuse(self, images: Tensor) -> Tensor:
        auxiliary, normalize = self.get_auxiliary_images(images), self.backbone.normalize
        with self.backbone.autocast():
            codes = (
                self.image_encoder(normalize(images)),
                self.auxiliary_encoder(normalize(auxiliary)),
            )
        w = self.fusion(torch.cat(codes, dim=1).float()).view(-1, 1, GRID, GRID)
        side = images.shape[-1]
        cells = torch.arange(side, device=w.device) * GRID // side
        upsample = (cells[:, None] == torch.arange(GRID, device=w.device)).float()
        return torch.lerp(auxiliary, images, upsample @ w @ upsample.T)

    def extract_features(self, images: Tensor) -> Fields:
        original, fused = self.backbone(images), self.backbone(self.fuse(images))
        return {"features": original, "original_and_fused": torch.stack([original, fused], dim=1)}

    def _score_prototypes(self, prototypes: Tensor, query: Tensor) -> Tensor:
        distances = compute_squared_distances(query, prototypes)
        return -self.log_scale.exp() / query.shape[-1] * distances

    def score(self, support: Tensor, query: Tensor) -> Tensor:
        return self._score_prototypes(support.mean(dim=(2, 3)), query[:, :, 0])

    def forward(self, batch: Batch) -> Terms:
        """Only the support images are fused."""
        support = batch.images[:, :, : self.settings.shots]
        fused = self.fuse(support.flatten(0, 2)).unflatten(0, support.shape[:3])
        images = torch.cat([fused, batch.images], dim=2)
        features = self.backbone(images.flatten(0, 2)).unflatten(0, images.shape[:3])
        support, query = features.split([2 * self.settings.shots, self.settings.queries], dim=2)
        return self.compute_terms(self._score_prototypes(support.mean(dim=2), query.flatten(1, 2)))
