"""Any timm model: `timm/NAME`, `hf-hub:OWNER/NAME`, or a directory with config.json and weights."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor, nn

from fscli.backbones._interface import Backbone, BackboneSettings
from fscli.errors import UsageError, make_unknown_name_error
from fscli.images.preprocess import Preprocessing

HUB_PREFIX = "hf-hub:"
HUB_CACHE_PREFIX = "models--timm--"


class _Source(NamedTuple):
    name: str
    """As `timm.create_model` takes it."""
    arguments: dict[str, Any]
    pretrained_config: dict[str, Any]
    weights_file: Path | None = None


class _Pooled(nn.Module):
    """A timm model's pooled output, as a map of one position."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images).flatten(1)[:, :, None, None]


class Pretrained(Backbone):
    any_size = False

    class Settings(BackboneSettings):
        architecture: str = ""
        """timm's name for the network. It is filled in from the model that you name."""
        arguments: dict[str, Any] = {}
        """Keywords for `timm.create_model`."""

    def __init__(
        self, settings: Settings, preprocessing: Preprocessing, network: nn.Module | None = None
    ) -> None:
        if not settings.architecture:
            raise UsageError("Name the model, as in --backbone timm/resnet18.a1_in1k.")
        if network is None:
            network = _create_network(settings.architecture, settings.arguments)
        super().__init__(settings, preprocessing, _Pooled(network))

    @classmethod
    def fetch(cls, name: str, size: int | None = None) -> "Pretrained":
        """The model with its weights and its own preprocessing, at `size` or its own size."""
        import timm

        source = _resolve_source(name)
        native_size = source.pretrained_config.get("input_size", (224,))[-1]
        size, arguments = size or native_size, source.arguments
        if source.pretrained_config.get("fixed_input_size"):
            arguments |= {"img_size": size}  # timm then resamples the position embeddings
        overlay = source.weights_file and {"file": str(source.weights_file)}
        loading = {"pretrained": True, "pretrained_cfg_overlay": overlay}
        network = _create_network(source.name, arguments | loading)
        config = timm.data.resolve_model_data_config(network)
        preprocessing = Preprocessing(
            size=size,
            mean=config["mean"],
            std=config["std"],
            centre=config["crop_pct"],
            squash=config["crop_mode"] == "squash",
            border=config["crop_mode"] == "border",
            interpolation=config["interpolation"],
            oversampling=2,  # With less, DINOv2's features stray from timm's by a cosine of 0.99.
        )
        architecture = network.pretrained_cfg["architecture"]
        settings = cls.Settings(architecture=architecture, arguments=arguments)
        try:
            return cls(settings, preprocessing, network)
        except (RuntimeError, AssertionError) as error:
            raise UsageError(
                f"{name} cannot take RGB images of {size} px; its own size is {native_size} px. "
                f"{error}"
            ) from None


def _resolve_source(name: str) -> _Source:
    if name.startswith(HUB_PREFIX):
        return _read_hub_config(name)
    directory = Path(name).expanduser()
    if (file := directory / "config.json").is_file():
        try:
            config = json.loads(file.read_bytes())
            pretrained_config = config["pretrained_cfg"]
        except (ValueError, KeyError, TypeError):
            raise UsageError(
                f"{file} is not timm's: it must be JSON with a 'pretrained_cfg'. Give the "
                "directory of a model that was saved by timm."
            ) from None
        return _Source(f"local-dir:{directory}", config.get("model_args") or {}, pretrained_config)
    if cached := _find_cached_weights(directory):
        return _look_up_name(cached[0])._replace(weights_file=cached[1])
    return _look_up_name(name.removeprefix("timm/"))


def _read_hub_config(name: str) -> _Source:
    from timm.models import load_model_config_from_hf

    try:
        pretrained_config, _, arguments = load_model_config_from_hf(name.removeprefix(HUB_PREFIX))
    except Exception as error:  # timm and the hub client have no common class of error
        raise UsageError(
            f"Cannot read a timm config.json from '{name}': {error}\n"
            "Check the connection, and that the repository holds a timm model."
        ) from error
    return _Source(name, arguments, pretrained_config)


def _look_up_name(name: str) -> _Source:
    import timm

    name = timm.models.get_deprecated_models().get(name) or name
    tagged = timm.list_pretrained()
    names = {*tagged, *(known.partition(".")[0] for known in tagged)}
    if name not in names:
        raise make_unknown_name_error(
            "timm model", name, names, "See https://huggingface.co/timm for all."
        )
    return _Source(name, {}, vars(timm.get_pretrained_cfg(name)))


def _find_cached_weights(directory: Path) -> tuple[str, Path] | None:
    """The timm name and the weights of a model directory or snapshot in the Hugging Face cache.

    timm downloads no config.json for a model that it knows, so only the path names the model.
    """
    if (revision := directory / "refs" / "main").is_file():
        directory = directory / "snapshots" / revision.read_text(encoding="ascii").strip()
    repository, file = directory.resolve().parent.parent.name, directory / "model.safetensors"
    if repository.startswith(HUB_CACHE_PREFIX) and file.is_file():
        return repository.removeprefix(HUB_CACHE_PREFIX), file
    return None


def _create_network(name: str, arguments: dict[str, Any]) -> Any:
    import timm

    arguments = {**arguments, "num_classes": 0}
    try:
        return timm.create_model(name, **arguments)
    except Exception as error:  # timm and the hub client have no common class of error
        raise UsageError(
            f"Cannot load the timm model '{name}': {error}\nCheck the connection and any size "
            "that you set, or give a directory with the model's config.json and model.safetensors."
        ) from error


def is_hub_name(name: str) -> bool:
    return name.startswith(("timm/", HUB_PREFIX))


def is_timm(name: str) -> bool:
    directory = Path(name).expanduser()
    has_config = (directory / "config.json").is_file()
    return is_hub_name(name) or has_config or _find_cached_weights(directory) is not None
