import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import fscli
from tests.inference.inputs import COLORS, write_images


def test_the_onnx_file_alone_agrees_with_predict(cli, tiny, images, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")  # It is read when the library starts.
    import onnxruntime

    rng = np.random.default_rng(0)
    for index, size in enumerate([(90, 61), (20, 25), (32, 32)] * 4):
        Path("pool").mkdir(exist_ok=True)
        pixels = rng.normal(100, 40, 3) + rng.normal(0, 30, (12, 12, 3))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).resize(size).save(f"pool/{index}.png")
    write_images("support/grün", COLORS["green"], 1, seed=3)
    settings = {"unknown": True, "top_k": 4, "precision": "fp32"}
    predictor = fscli.fit("support", model=tiny, unlabeled="pool", **settings)
    assert "ending in .onnx" in cli("export", "--output=new/red/0.png", code=2).err
    assert cli("export", "--output=model.onnx").paths == [Path("model.onnx")]
    assert b"onnx_export.py" not in Path("model.onnx").read_bytes()

    session = onnxruntime.InferenceSession("model.onnx")
    metadata = session.get_modelmeta().custom_metadata_map
    names = json.loads(metadata["class_names"])
    assert json.loads(metadata["preprocessing"])["mean"] == [0.4, 0.5, 0.6]
    answers = predictor.predict(["new", "pool"])
    assert {"unknown", "blue"} <= {answer.label for answer in answers}
    for answer in answers:
        pixels = np.asarray(Image.open(answer.path))[None]
        probabilities, labels = session.run(["probabilities", "label"], {"image": pixels})
        assert labels.tolist() == [answer.label]
        actual = dict(zip(names, probabilities[0], strict=True))
        assert actual == pytest.approx({g.label: g.confidence for g in answer.top}, abs=2e-3)
    probabilities = session.run(["probabilities"], {"image": pixels.repeat(3, axis=0)})[0]
    assert probabilities.shape == (3, 4)
