"""What the support is read from, and supports and models that gave confident wrong labels."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

import fscli
from fscli.inference.lazy_model import ModelDescription
from fscli.inference.near_copies import group_near_copies
from fscli.store.provenance import DataRecord
from tests.inference.inputs import COLORS, NEW_LABELS, list_labels, make_clusters, write_images
from tests.timm_models import write_timm

pytestmark = pytest.mark.usefixtures("images")


def test_an_edited_copy_of_the_output_is_a_support(cli, predict, tiny):
    write_images("odd", (250, 250, 250), 1)
    table = predict("new", "odd", "--false-rejection-rate=0.001", "--format=csv").out
    Path("labels.csv").write_text(table.replace(",red,", ",=scarlet,"))
    outcome = cli("predict", "support", "--support=labels.csv", "--model", tiny, "--format=json")
    assert list_labels(outcome) == ["blue"] * 5 + ["green"] * 3 + ["=scarlet"]
    assert "rows labeled 'unknown' (1)" in outcome.err
    assert "would overwrite" in predict("--support=labels.csv", "--output=labels.csv", code=2).err


def test_supports_are_merged_and_the_later_label_wins(predict):
    write_images("more/white", (250, 250, 250), 1)
    write_images("odd", (240, 240, 240), 1)
    Path("fix.csv").write_text("path,label\nsupport/red/0.png,scarlet\n")
    outcome = predict("new/red", "odd", "--support=more", "--support=fix.csv", "--format=json")
    assert list_labels(outcome) == ["scarlet", "scarlet", "white"]


def test_split_directories_are_not_classes(cli, tiny):
    for split in ("train", "valid", "test"):
        shutil.copytree("support", Path("export", split))
    outcome = cli("predict", "new", "--support=export", "--model", tiny, "--format=json")
    assert list_labels(outcome) == NEW_LABELS


def test_images_to_label_inside_the_support_are_no_class(predict):
    unsorted = Path("new/red").rename("support/unsorted")
    for paths in ([unsorted], sorted(unsorted.iterdir())):
        outcome = predict(*paths, "--format=json")
        assert list_labels(outcome) == ["red", "red"]
        assert "No class is made of" in outcome.err


def test_the_edges_of_an_image_count(tmp_path):
    model = write_timm(tmp_path / "cropping", crop_pct=0.8)
    for path, left in {"wide/plain/0.png": -50, "wide/spotted/0.png": 0, "edge.png": 4}.items():
        image = Image.new("RGB", (160, 40), "gray")
        image.paste("red", (left, 0, left + 40, 40))
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        image.save(path)
    assert fscli.predict("edge.png", support="wide", model=model)[0].label == "spotted"


def write_bursts(directory, frame_count, scene_count=3):
    """Two classes of unrelated scenes, so that only a leak can give a high accuracy."""
    rng = np.random.default_rng(0)
    for name in "ab":
        Path(directory, name).mkdir(parents=True)
        for scene in range(scene_count):
            pixels = rng.integers(0, 256, (3, 3, 3), np.uint8)
            image = Image.fromarray(pixels).resize((200, 200), Image.Resampling.BICUBIC)
            for shift in range(frame_count):
                image.crop((shift, shift, 200, 200)).save(f"{directory}/{name}/{scene}{shift}.bmp")


def test_a_burst_counts_as_one_image(tiny, caplog):
    write_bursts("single", 1), write_bursts("burst", 3), write_bursts("one-scene", 3, 1)
    single, burst = (fscli.fit(name, model=tiny, unknown=True) for name in ("single", "burst"))
    assert burst.examples.support.counts.tolist() == [3, 3]
    assert burst.cross_validate().accuracy == pytest.approx(single.cross_validate().accuracy)
    assert single.cross_validate().accuracy < 70
    expected = float(single.similarity_thresholds.mean())
    assert float(burst.similarity_thresholds.mean()) == pytest.approx(expected, abs=0.05)
    assert "one scene" not in caplog.text
    fscli.fit("one-scene", model=tiny)
    assert "one scene" in caplog.text


def test_aligned_images_of_different_parts_are_no_burst():
    features, signatures = make_clusters(5, 30, ways=1)[0], torch.arange(256).byte().expand(30, -1)
    labels, digests = torch.zeros(30, dtype=torch.int64), list(map(str, range(30)))
    assert group_near_copies(features, signatures, digests, labels).tolist() == list(range(30))


def test_a_file_in_two_classes_is_named(predict):
    shutil.copy("support/blue/0.png", "support/red/copy.png")
    assert "support/red/copy.png = support/blue/0.png" in predict().err


def test_a_diverged_model_is_refused(cli, tiny):
    file = shutil.copytree(tiny, Path("diverged")) / "model.safetensors"
    weights = safetensors.torch.load(file.read_bytes())
    safetensors.torch.save_file(weights | {"cls_token": weights["cls_token"] * torch.nan}, file)
    outcome = cli("predict", "new", "--support=support", "--model=diverged", "--unknown", code=2)
    assert outcome.out == ""
    assert "not finite" in outcome.err


def test_a_model_trained_on_box_crops_is_marked(cli, model, monkeypatch):
    assert "bounding boxes" not in cli("predict", "new", "--support=support", "--model", model).err
    describe = ModelDescription.from_model

    def describe_as_cropped(opened):
        record = opened.record.model_copy(update={"data": DataRecord(name="cub", cropped=True)})
        return describe(opened).model_copy(update={"record": record})

    monkeypatch.setattr(ModelDescription, "from_model", describe_as_cropped)
    (record,) = cli("fit", "support", "--model", model, "--json").records
    assert record["trained_on_box_crops"]
    monkeypatch.setattr(ModelDescription, "from_model", describe)
    assert "bounding boxes" in cli("predict", "new", "--support", record["path"]).err


def test_output_directory_gets_copies_and_nothing_is_overwritten(predict):
    write_images("sorted/red", COLORS["blue"], 1, seed=5)
    existing = Path("sorted/red/0.png").read_bytes()
    for _ in range(2):
        predict("new", "--output-dir=sorted")
        assert [len(list(Path("sorted", name).iterdir())) for name in COLORS] == [2, 2, 3]
    assert Path("sorted/red/0.png").read_bytes() == existing
    (renamed,) = Path("sorted/red").glob("0-*.png")
    assert renamed.read_bytes() == Path("new/red/0.png").read_bytes()


def test_links_stay_inside_the_output_directory_and_are_not_labeled_again(predict):
    Path("fix.csv").write_text("path,label\nsupport/red/0.png,../../escape\n")
    for _ in range(2):
        arguments = "--support=fix.csv", "--output-dir=new/sorted", "--symlink", "--format=json"
        assert len(predict("new", *arguments).records) == 6
    link = Path("new/sorted/%2E.%2F..%2Fescape/0.png")
    assert link.readlink() == Path("new/red/0.png").resolve()
