"""An image-text model from transformers, such as SigLIP2, and the features of class names."""

import functools
import hashlib
import importlib.util
import re
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fscli.backbones._interface import Backbone, BackboneSettings
from fscli.errors import UsageError
from fscli.images.preprocess import Preprocessing
from fscli.images.views import Views
from fscli.inference.encoder import CachedModel
from fscli.inference.lazy_model import LazyModel, ModelDescription, get_description_file
from fscli.models.extractor import FeatureExtractor
from fscli.models.loading import Model, move_to_device
from fscli.runtime.devices import Precision, Runtime
from fscli.store.artifacts import compute_fingerprint
from fscli.store.provenance import describe_frozen_model

PROMPT_TEMPLATE = "this is a photo of {}."
PROMPT_BATCH_SIZE = 32
INTERPOLATIONS = {2: "bilinear", 3: "bicubic"}
"""By Pillow's numbers, which an image processor's configuration holds."""


class _ImageTower(nn.Module):
    def __init__(self, network: Any) -> None:
        super().__init__()
        self.vision_model = network.vision_model
        self.projection = getattr(network, "visual_projection", nn.Identity())

    @property
    def transformer_blocks(self) -> nn.Module:
        return self.vision_model.encoder

    def forward(self, images: Tensor) -> Tensor:
        pooled = self.vision_model(pixel_values=images).pooler_output
        return self.projection(pooled)[:, :, None, None]


class TextModel:
    def __init__(
        self,
        name: str,
        runtime: Runtime,
        precision: Precision,
        cache_directory: Path,
        description: ModelDescription | None = None,
    ) -> None:
        if importlib.util.find_spec("transformers") is None:
            raise UsageError("--text-prior needs transformers: pip install '.[text]' in fscli.")
        directory = Path(name).expanduser()
        self.name = str(directory.resolve()) if directory.is_dir() else name
        self._runtime = runtime
        file = get_description_file(cache_directory, "transformers", name)
        is_remembered = description is None and not directory.is_dir()
        model = LazyModel(
            self._open_image_tower, runtime, precision, description, file if is_remembered else None
        )
        self.image_model = CachedModel(model, Views(), cache_directory)

    @torch.no_grad()
    def encode_classes(self, descriptions: dict[str, list[str]]) -> Tensor:
        """[W, D]: the mean feature of each class's prompts, times the model's logit scale."""
        prompts = [list(map(str.lower, d or [make_prompt(n)])) for n, d in descriptions.items()]
        cache = self.image_model.cache
        keys = {text: compute_fingerprint("text", text) for texts in prompts for text in texts}
        found = {text: entry["features"] for text in keys if (entry := cache.read(keys[text]))}
        if missing := [text for text in keys if text not in found]:
            for text, features in zip(missing, self._encode_texts(missing), strict=True):
                found[text] = features
                cache.write(keys[text], {"features": features})
        features = [torch.stack([found[text] for text in texts]) for texts in prompts]
        return torch.stack([f[0].norm() * F.normalize(f.mean(dim=0), dim=0) for f in features])

    def _encode_texts(self, texts: list[str]) -> Tensor:
        network, tokenizer = self._load("AutoModel"), self._load("AutoTokenizer")
        # SigLIP pools the last position, so it needs the full length that it was trained with.
        length = network.config.text_config.max_position_embeddings
        tokens = tokenizer(
            texts, padding="max_length", max_length=length, truncation=True, return_tensors="pt"
        )
        batches = tokens["input_ids"].split(PROMPT_BATCH_SIZE)
        pooled = torch.cat([network.text_model(input_ids=b).pooler_output for b in batches])
        features = getattr(network, "text_projection", nn.Identity())(pooled)
        return network.logit_scale.exp() * F.normalize(features, dim=1)

    def _open_image_tower(self) -> Model:
        network, processor = self._load("AutoModel"), self._load("AutoImageProcessor")
        if not all(
            hasattr(network, name) for name in ("vision_model", "text_model", "logit_scale")
        ):
            raise UsageError(
                f"text_model={self.name} is a {type(network).__name__}. Expected SigLIP or CLIP."
            )
        preprocessing = Preprocessing(
            size=network.config.vision_config.image_size,
            mean=processor.image_mean,
            std=processor.image_std,
            interpolation=INTERPOLATIONS.get(int(processor.resample), "bicubic"),
            oversampling=2,
        )
        backbone = Backbone(BackboneSettings(), preprocessing, _ImageTower(network))
        weights = hashlib.sha256()
        for values in backbone.state_dict().values():
            weights.update(values.contiguous().numpy())
        label, digest = Path(self.name).name, weights.hexdigest()
        extractor = move_to_device(FeatureExtractor(backbone), self._runtime)
        record = describe_frozen_model(label, digest, backbone.count_parameters())
        return Model(extractor.eval().requires_grad_(False), label, digest, record)

    def _load(self, kind: str) -> Any:
        """Only safetensors and JSON are read, and no code of the repository runs."""
        import transformers

        options = {"use_safetensors": True, "dtype": torch.float32} if kind == "AutoModel" else {}
        load = functools.partial(getattr(transformers, kind).from_pretrained, **options)
        verbosity = transformers.logging.get_verbosity()
        transformers.logging.set_verbosity_error()  # It warns of token ids that SigLIP never uses.
        try:
            return load(self.name, trust_remote_code=False)
        except Exception as error:  # transformers and the hub client have no common class of error
            raise UsageError(
                f"Cannot load text_model={self.name}: {error}\n"
                "Check the connection, or give a directory with the model's files."
            ) from error
        finally:
            transformers.logging.set_verbosity(verbosity)


def make_prompt(class_name: str) -> str:
    """Without separators, or a prefix such as `001.` or `n02085620-`."""
    words = re.sub(r"^n?\d+[\W_]+(?=\w)", "", class_name)
    return PROMPT_TEMPLATE.format(" ".join(re.split(r"[\s_/]+", words)))
