"""Backbones from other projects' `.pth` and `.pt` state dicts, loaded without running code."""

import argparse
import json
import pickle
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fscli.backbones._interface import Backbone, load_backbone
from fscli.errors import UsageError, format_truncated_list, make_unknown_name_error
from fscli.images.preprocess import Preprocessing
from fscli.models.weight_layouts import CIFAR_COLORS, LAYOUTS, MINI_IMAGENET_COLORS, Layout
from fscli.runtime.progress import log
from fscli.settings import Values, build_options

SUFFIXES = (".pth", ".pt", ".tar")
STATE_KEYS = ("model", "state", "params", "state_dict")
LARGEST_CIFAR_SIZE = 40


def is_weight_file(name: str) -> bool:
    return name.lower().endswith(SUFFIXES) and not Path(name).expanduser().is_dir()


def load_weight_file(path: Path, size: int | None) -> Backbone:
    """At `size` or at its project's own size."""
    weights, options = _read_checkpoint(path)
    layout = _find_layout(weights, path)
    preprocessing = _get_preprocessing(path, layout, size, str(options.get("dataset", "")))
    log.info(f"Reading {path.name} as {layout.name}, with {json.dumps(preprocessing.values())}.")
    cls = load_backbone(layout.backbone)
    backbone = cls(build_options(cls.Settings, layout.settings), preprocessing)
    expected = backbone.layers.state_dict()
    backbone.layers.load_state_dict(expected | _convert_weights(weights, expected, layout, path))
    return backbone


def read_backbone_name(name: str) -> str:
    path = Path(name).expanduser()
    return _find_layout(_read_checkpoint(path)[0], path).backbone


def _find_layout(weights: dict[str, Tensor], path: Path) -> Layout:
    for layout in LAYOUTS:
        if layout.prefix + layout.marker in weights:
            return layout
    raise UsageError(
        f"The keys of {path} ({format_truncated_list(list(weights), 3)}) are in no known layout: "
        f"{', '.join(dict.fromkeys(layout.name for layout in LAYOUTS))}."
    )


def _read_checkpoint(path: Path) -> tuple[dict[str, Tensor], Values]:
    """The state dict, and the training options that RFS saves beside it."""
    if not path.is_file():
        raise UsageError(f"{path} does not exist.")
    try:
        with torch.serialization.safe_globals([argparse.Namespace]):
            content: Any = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, KeyError, IndexError):
        raise UsageError(
            f"{path} is damaged, or holds objects that only running its code could load. Save "
            "the state dict alone: torch.save(model.state_dict(), PATH)."
        ) from None
    content = content if isinstance(content, dict) else {}
    state = next((content[k] for k in STATE_KEYS if isinstance(content.get(k), dict)), content)
    tensors = {str(key): value for key, value in state.items() if isinstance(value, Tensor)}
    weights = {key.replace("module.", ""): value for key, value in tensors.items()}  # DataParallel
    return weights, getattr(content.get("opt"), "__dict__", {})


def _get_preprocessing(path: Path, layout: Layout, size: int | None, dataset: str) -> Preprocessing:
    """The layout's, under the values of any PATH.json, under `size`."""
    sidecar = path.with_name(f"{path.name}.json")
    try:
        stated = dict(json.loads(sidecar.read_bytes())) if sidecar.is_file() else {}
    except (ValueError, TypeError) as error:
        raise UsageError(f"{sidecar} must hold a JSON object: {error}") from None
    for name in stated.keys() - set(Preprocessing.names()):
        raise make_unknown_name_error(f"key of {sidecar}", name, Preprocessing.names())
    stated |= {"size": size} if size else {}
    values = layout.preprocessing
    if not values:
        if not (dataset or "size" in stated):
            raise UsageError(
                f"{path} does not say which images it was trained on. Give --size 32 for RFS's "
                "CIFAR preprocessing, or --size 84 for its miniImageNet one."
            )
        cifar = (
            dataset in ("CIFAR-FS", "FC100") if dataset else stated["size"] <= LARGEST_CIFAR_SIZE
        )
        values = {"size": 32, **CIFAR_COLORS} if cifar else {"size": 84, **MINI_IMAGENET_COLORS}
    elif "centre" in values:
        values = values | {"interpolation": "bilinear"}
    return build_options(Preprocessing, values | stated)


def _convert_weights(
    weights: dict[str, Tensor], expected: dict[str, Tensor], layout: Layout, path: Path
) -> dict[str, Tensor]:
    own = (key for key in weights if key.startswith(layout.prefix))
    renamed = {layout.rename(key.removeprefix(layout.prefix)): key for key in own}
    originals = {name: key for name, key in renamed.items() if name is not None}
    converted = {name: weights[key].float() for name, key in originals.items()}
    for name in [n for n in converted if n.endswith(".0.bias") and n not in expected]:
        # Our convolutions have no bias. Before batch norm, it is a shift of the running mean.
        mean = name.replace(".0.bias", ".1.running_mean")
        if mean in converted and converted[mean].shape == converted[name].shape:
            converted[mean] = converted[mean] - converted.pop(name)
    problems = [
        f"{originals[name]} has the shape {list(values.shape)}, expected "
        + (str(list(expected[name].shape)) if name in expected else "no such key")
        for name, values in converted.items()
        if name not in expected or values.shape != expected[name].shape
    ]
    problems += [
        f"nothing gives {name} {list(values.shape)}"
        for name, values in expected.items()
        if name not in converted and not name.endswith("num_batches_tracked")
    ]
    if problems:
        raise UsageError(f"{path} does not fit {layout.name}: {format_truncated_list(problems)}.")
    return converted
