"""How RFS, CloserLookFewShot, FEAT and torchvision name their weights and prepare their images."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from fscli.settings import Values

MINI_IMAGENET_COLORS = {
    "mean": [value / 255 for value in (120.39586422, 115.59361427, 104.54012653)],
    "std": [value / 255 for value in (70.68188272, 68.27635443, 72.54505529)],
}
CIFAR_COLORS = {"mean": [0.5071, 0.4867, 0.4408], "std": [0.2675, 0.2565, 0.2761]}
FEAT_CROP = {"size": 84, "centre": 84 / 92, "squash": False}
CLOSER_LOOK_PARTS = {
    "C": "conv",
    "BN": "bn",
    "shortcut": "downsample.0",
    "BNshortcut": "downsample.1",
}


@dataclass(frozen=True)
class Layout:
    name: str
    marker: str
    """A key that only this layout has, among those that come after it."""
    prefix: str
    """Of the backbone's keys."""
    backbone: str
    rename: Callable[[str], str | None]
    """A key without its prefix to ours, or to None if it is no part of the backbone."""
    settings: Values = field(default_factory=dict)
    preprocessing: Values = field(default_factory=dict)
    """Empty for RFS, whose preprocessing depends on the data set."""


def _rename_conv4(pattern: str, first_block: int = 0) -> Callable[[str], str | None]:
    def rename(key: str) -> str | None:
        match = re.fullmatch(pattern + r"\.(\w+)", key)
        return match and f"{int(match[1]) - first_block}.{int(match[2] in ('1', 'BN'))}.{match[3]}"

    return rename


def _rename_resnet12(blocks_per_stage: tuple[int, ...]) -> Callable[[str], str | None]:
    def rename(key: str) -> str | None:
        match = re.fullmatch(r"layer(\d)\.(\d+)\.(conv|bn|downsample\.)(\d)\.(\w+)", key)
        if match is None or match[1] not in "1234":
            return None
        block, number = sum(blocks_per_stage[: int(match[1]) - 1]) + int(match[2]), int(match[4])
        if match[3] == "downsample.":
            return f"{block}.shortcut.{number}.{match[5]}"
        return f"{block}.residual.{2 * number - 2}.{int(match[3] == 'bn')}.{match[5]}"

    return rename


def _rename_basic_resnet(key: str) -> str | None:
    return key if re.match(r"(conv1|bn1|layer\d)\.", key) else None


def _rename_closer_look_resnet(key: str) -> str | None:
    index, _, rest = key.partition(".")
    if int(index) < 4:
        return f"{'bn1' if int(index) else 'conv1'}.{rest}"
    stage, block = divmod(int(index) - 4, 2)
    rest = re.sub(r"^[A-Za-z]+", lambda match: CLOSER_LOOK_PARTS.get(match[0], match[0]), rest)
    return f"layer{stage + 1}.{block}.{rest}"


_FEAT_CONV4 = {"pools": 4, "head": "max"}
_NO_DROPOUT = {"drop_rate": 0}
LAYOUTS = (
    Layout(
        "CloserLookFewShot Conv4",
        "0.C.weight",
        "feature.trunk.",
        "conv4",
        _rename_conv4(r"(\d+)\.(C|BN)"),
        {"pools": 4, "head": "flatten"},
        {"size": 84, "centre": 84 / 96},
    ),
    Layout(
        "CloserLookFewShot ResNet18",
        "4.C1.weight",
        "feature.trunk.",
        "basic-resnet18",
        _rename_closer_look_resnet,
        preprocessing={"size": 224, "centre": 224 / 257},
    ),
    *(
        Layout(
            "FEAT Conv4",
            "0.0.weight",
            prefix,
            "conv4",
            _rename_conv4(r"(\d+)\.([01])"),
            _FEAT_CONV4,
            FEAT_CROP,
        )
        for prefix in ("encoder.encoder.", "encoder.")
    ),
    Layout(
        "FEAT ResNet12",
        "layer1.0.conv3.weight",
        "encoder.",
        "resnet12",
        _rename_resnet12((1, 1, 1, 1)),
        _NO_DROPOUT,
        FEAT_CROP | MINI_IMAGENET_COLORS,
    ),
    Layout(
        "FEAT ResNet18",
        "conv1.weight",
        "encoder.",
        "basic-resnet18",
        _rename_basic_resnet,
        {"stem": "plain"},
        FEAT_CROP,
    ),
    Layout(
        "torchvision ResNet18",
        "conv1.weight",
        "",
        "basic-resnet18",
        _rename_basic_resnet,
        preprocessing={"size": 224, "centre": 224 / 256, "squash": False},
    ),
    Layout(
        "RFS ResNet18",
        "layer3.1.conv3.weight",
        "",
        "resnet18",
        _rename_resnet12((1, 1, 2, 2)),
        _NO_DROPOUT,
    ),
    Layout(
        "RFS ResNet12",
        "layer1.0.conv3.weight",
        "",
        "resnet12",
        _rename_resnet12((1, 1, 1, 1)),
        _NO_DROPOUT,
    ),
    Layout("RFS Conv4", "layer1.0.weight", "", "conv4", _rename_conv4(r"layer(\d)\.([01])", 1)),
)
