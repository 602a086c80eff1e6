"""A predictor as one ONNX graph, from pixels of any size to a label."""

import importlib.util
import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fscli import __version__
from fscli.errors import UsageError
from fscli.inference.encoder import JOINT_FEATURES
from fscli.inference.predictions import UNKNOWN
from fscli.inference.predictor import Predictor
from fscli.models.extraction import extract_averaged_fields
from fscli.runtime.progress import log

OPSET_VERSION = 18
MAX_WEIGHT_BYTES = 1_900_000_000
"""Protocol Buffers limit a file to 2 GiB."""


class _Graph(nn.Module):
    def __init__(self, predictor: Predictor) -> None:
        super().__init__()
        self.rule, encoder = predictor.rule, predictor.encoder
        self.thresholds = predictor.similarity_thresholds
        self.support = predictor.examples.support.features if predictor.examples else None
        model = encoder.image_model.model.open_exact()
        self.extractor = model.extractor
        views = encoder.image_model.views
        has_views = views.flip or views.crops != "none"
        self.views = views.others(model.record.settings) if has_views else None
        self.joint_extractor = None
        if encoder.joint_model and encoder.joint_model is not encoder.image_model:
            self.joint_extractor = encoder.joint_model.model.open_exact().extractor

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        images = _resize(pixels, self.extractor.backbone.preprocessing)
        features = joint = extract_averaged_fields(self.extractor, images, self.views)["features"]
        if self.joint_extractor is not None:
            backbone = self.joint_extractor.backbone
            joint = backbone(_resize(pixels, backbone.preprocessing))
        fields = {"features": features, JOINT_FEATURES: joint}
        probabilities = self.rule.compute_probabilities(fields)
        indices = probabilities.argmax(dim=1)
        if self.thresholds is not None and self.support is not None:
            excess = F.normalize(features, dim=1) @ self.support.T - self.thresholds
            indices = torch.where(excess.amax(dim=1) >= 0, indices, -1)
        return probabilities, indices


def _resize(pixels: Tensor, preprocessing: Any) -> Tensor:
    """uint8 [n, H, W, 3] to [n, 3, size, size] in [0, 1], with Pillow's filter and rounding."""
    images, size = pixels.permute(0, 3, 1, 2).float(), preprocessing.size
    attributes: dict[str, Any] = {
        "mode": "linear" if preprocessing.interpolation == "bilinear" else "cubic",
        "antialias": 1,
        "cubic_coeff_a": -0.5,
        "exclude_outside": 1,
    }
    for axis in (3, 2):  # Pillow resizes the width first, and rounds after each axis.
        resized = torch.onnx.ops.symbolic(
            "Resize",
            (images, None, None, torch.tensor([size])),
            attributes | {"axes": [axis]},
            dtype=torch.float32,
            shape=(*images.shape[:axis], size, *images.shape[axis + 1 :]),
            version=OPSET_VERSION,
        )
        images = (resized + 0.5).floor().clamp(0, 255)
    return images / 255


def check_export_libraries() -> None:
    if importlib.util.find_spec("onnxscript") is None:
        raise UsageError("export needs onnx and onnxscript: pip install '.[export]' in fscli.")


def convert_to_onnx(predictor: Predictor) -> bytes:
    """`predictor` must be on the CPU, in fp32."""
    from onnx import TensorProto, helper

    graph = _Graph(predictor).eval()
    if (size := sum(values.nbytes for values in graph.state_dict().values())) > MAX_WEIGHT_BYTES:
        raise UsageError(f"The model has {size / 1e9:.1f} GB of weights; one ONNX file holds 1.9.")
    model = _trace_graph(graph, batch_size=2)
    if model.graph.input[0].type.tensor_type.shape.dim[0].dim_value:
        log.info("The model's code fixes the batch size, so the file takes one image at a time.")
        model = _trace_graph(graph, batch_size=1)
    for node in model.graph.node:  # The exporter's stack traces name the author's directories.
        del node.metadata_props[:]
    names: Any = [name.encode() for name in (*predictor.class_names, UNKNOWN)]
    model.graph.initializer.append(
        helper.make_tensor("class_names", TensorProto.STRING, [len(names)], names)
    )
    model.graph.node.append(helper.make_node("Gather", ["class_names", "class_index"], ["label"]))
    model.graph.output.append(helper.make_tensor_value_info("label", TensorProto.STRING, ["batch"]))
    metadata = {
        "class_names": predictor.class_names,
        "input": "Upright RGB as uint8 [batch, height, width, 3]. The graph preprocesses it.",
        "preprocessing": graph.extractor.backbone.preprocessing.without_crop().values(),
        "prediction_set_threshold": predictor.set_threshold,
    }
    helper.set_model_props(model, {name: json.dumps(value) for name, value in metadata.items()})
    model.producer_name, model.producer_version = "fscli", __version__
    return model.SerializeToString()


def _trace_graph(graph: _Graph, batch_size: int) -> Any:
    axes = {0: "batch", 1: "height", 2: "width"} if batch_size > 1 else {1: "height", 2: "width"}
    try:
        with _silence_exporter():
            program: Any = torch.onnx.export(
                graph,
                (torch.zeros(batch_size, 37, 41, 3, dtype=torch.uint8),),
                input_names=["image"],
                output_names=["probabilities", "class_index"],
                dynamic_shapes=(axes,),
                opset_version=OPSET_VERSION,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise UsageError(
            f"torch cannot export this predictor: {cause}\n"
            "Fit it with another --model or --classifier."
        ) from error
    return program.model_proto


@contextmanager
def _silence_exporter() -> Iterator[None]:
    """Its warnings concern its own internals."""
    previous = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            yield
    finally:
        logging.disable(previous)
