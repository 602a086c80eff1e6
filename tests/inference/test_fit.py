import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import fscli
from fscli.errors import UsageError
from tests.inference.inputs import COLORS, NEW_LABELS, list_labels, write_images

pytestmark = pytest.mark.usefixtures("images")


@pytest.mark.parametrize("uses_timm", [True, False])
def test_a_predictor_answers_alike_without_its_inputs(cli, tiny, model, workdir, uses_timm):
    directory = shutil.copytree(tiny if uses_timm else model.path, Path("model"))
    Path("support/red/0.png").rename(os.fsdecode(b"support/red/caf\xe9.png"))
    for name, color in COLORS.items():
        write_images(Path("pool", name), color, 5, seed=2)
    options = "--model=model", "--unlabeled=pool", "--set=transform=power+center", "--coverage=0.8"
    support = Path("support").absolute()
    expected = cli("predict", "new", "--support", support, *options, "--format=json").records
    check = cli("predict", "--support", support, *options).out
    (path,) = cli("fit", "support", *options).paths
    assert {file.suffix for file in path.iterdir()} == {".json", ".safetensors"}
    path.rename("kept")
    for removed in (directory, workdir, support, "pool"):
        shutil.rmtree(removed)
    assert cli("predict", "new", "--support=kept", "--format=json").records == expected
    assert cli("predict", "--support=kept").out == check


def test_identity_follows_content_and_labels(tiny):
    first = fscli.fit("support", model=tiny).artifact
    assert fscli.fit(shutil.copytree("support", "copy"), model=tiny).artifact.path == first.path
    Path("support/blue/4.png").rename("support/green/-.png")
    assert fscli.fit("support", model=tiny).artifact.path != first.path
    assert (first.kind, first.summary["classes"]) == ("predictor", list(COLORS))


def test_a_predictor_refuses_what_it_has_fixed(cli, tiny):
    path = os.fspath(fscli.fit("support", model=tiny))
    for option in ("--classifier=svm", "--model=x", "--unlabeled=new", "--text-prior"):
        assert "fscli fit" in cli("predict", "new", "--support", path, option, code=2).err
    assert "sole" in cli("predict", "new", "--support", path, "--support=support", code=2).err
    outcome = cli("predict", "new", "--support", path, "--top-k=2", "--format=json")
    assert list_labels(outcome) == NEW_LABELS
    assert len(outcome.records[0]["top"]) == 2


def test_the_python_object_labels_paths_images_and_arrays(tiny):
    predictor = fscli.fit(fscli.fit("support", model=tiny))
    image = Image.open("new/green/0.png")
    pixels = np.asarray(image)
    answers = predictor.predict(["new/green/0.png", image, pixels, pixels / 255, pixels[None]])
    assert [answer.similarity for answer in answers] == [answers[0].similarity] * 5
    assert {answer.label for answer in answers} == {"green"}
    assert [answer.label for answer in predictor.predict("new")] == NEW_LABELS
    assert predictor.predict(np.full((9, 9), 255, np.uint8), unknown=True)[0].label == "unknown"
    for array in (pixels.astype(float), pixels.transpose(2, 0, 1)):
        with pytest.raises(UsageError, match="Received an array"):
            predictor.predict(array)


def test_select_samples_covers_the_classes_and_then_finds_a_new_one(cli, tiny):
    paths = cli("select-samples", "support", "new", "--budget=3", "--model", tiny).paths
    assert [path.parent.name for path in paths] == ["blue", "green", "red"]
    write_images("new/white", (250, 250, 250), 6)
    arguments = "select-samples", "support", "new", "--support=support", "--model", tiny
    assert cli(*arguments, "--budget=3").paths[0].parent.name == "white"
    shutil.copy("new/red/0.png", "new/red/z.png")
    outcome = cli(*arguments, "--budget=99")
    assert set(outcome.paths) == set(Path("new").glob("*/[0-9].png"))
    assert "Only 12" in outcome.err
    assert "--budget 0" in cli(*arguments, "--budget=0", code=2).err
