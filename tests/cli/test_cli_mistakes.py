"""A mistake gets exit code 2 and a few lines with its cause, and leaves nothing finished."""

import pytest

from tests.conftest import write_classes

MISTAKES = {
    "prepare-data absent": "absent does not exist",
    "prepare-data empty": "has no images",
    "prepare-data {source} --split cubb": "Did you mean 'cub'?",
    "prepare-data twice": "class0-00",
    "pretrain": "Run `fscli prepare-data` first",
    "pretrain absent": "absent does not exist",
    "pretrain {source}": "`fscli prepare-data`",
    "pretrain {model}": "of the kind 'model'",
    "pretrain {data} --method MFGN": "Did you mean 'mfgn'?",
    "pretrain {data} --backbone resnet-12": "Did you mean 'resnet12'?",
    "pretrain {data} --set epoch=1": "Did you mean 'epochs'?",
    "pretrain {data} --method vtl --set gamma=1": "Unknown setting 'gamma'",
    "pretrain {data} --set batch-size=1 --set batch_size=2": "'batch_size' is given twice",
    "pretrain {data} --set epochs": "KEY=VALUE",
    "pretrain {data} --set device=cpu": "not a setting",
    "pretrain {data} --set lr=nan": "Bad value 'nan' for 'lr'",
    "pretrain {data} --epochs many": "--epochs",
    "pretrain {data} --epoch 1": "--epochs",
    "pretrain {data} --device gpu": "Unknown device 'gpu'",
    "pretrain {data} --recipe absent.yaml": "absent.yaml does not exist",
    "extract-features {data}": "`fscli pretrain`",
    "extract-features {model} --data {model}": "`fscli prepare-data`",
    "augment {model}": "`fscli extract-features`",
    "augment {features} --method mfg": "Did you mean 'mfgn'?",
    "augment {features} --method vtl --set variance=posterior": "pretrain --method vtl",
    "eval-episodes {model}": "`fscli extract-features`",
    "eval-episodes {features} --classifier svm,logrg": "Did you mean 'logreg'?",
    "eval-episodes {features} --ways 5,6": "needs 6 classes",
    "eval-episodes {features} --shots 1,7": "need 22 images of each class",
    "eval-episodes {features} --ways 1": "greater than or equal to 2.",
    "eval-episodes {features} --per-image 1": "`fscli augment --per-image 1`",
    "report {features}": "`fscli eval-episodes`",
    "run dmeo": "Did you mean 'demo'?",
    "run cub/mfgn-conv4": "--source",
    "run demo --set epochs=1": "as in pretrain.epochs",
    "run demo --set pretrian.epochs=1": "Did you mean 'pretrain'?",
    "run demo --set eval-episodes.shot=1": "Did you mean 'shots'?",
    "run demo --set eval-episodes.per_image=9": "augment.per_image=9",
    "run demo --set eval-episodes.classifier=head --set eval-episodes.transform=none": (
        "augment.method=none"
    ),
    "run demo --set extract-features.size=64": "prepare-data.size",
    "run demo --jobs 0": "expected 1 to 256",
    "run demo --jobs 1 --device cpu,cpu": "expected 2 to 256",
    "run demo --device cpu,gpu": "Unknown device 'gpu'",
    "run demo --shard-index 2 --num-shards 2": "an index from 0",
    "run demo --num-shards 2": "Expected both",
    "run demo --seed 0,-1": "Bad value '-1' for 'seed'",
    "eval-episodes {features} --shots 1 --shots 5": "given 2 times. Write a list as 1,5.",
    "pretrain {data} --epochs 1 --epochs 2": "--epochs is given 2 times",
    "remove absent": "absent does not exist",
    "remove {model} --yes": "not an artifact of the workspace",
    "show {model} --as-recipe --json": "cannot be combined",
    "settings pretrian": "Did you mean 'pretrain'?",
    "list method": "'methods'",
}
ABOVE_A_LIMIT = {
    "pretrain {data} --epochs 100001": "100000",
    "pretrain {data} --batch-size 65537": "65536",
    "extract-features {model} --size 2049": "2048",
    "augment {features} --per-image 2049": "2048",
    "eval-episodes {features} --ways 1001": "1000",
    "eval-episodes {features} --shots 501": "500",
    "eval-episodes {features} --queries 501": "500",
    "eval-episodes {features} --episodes 1000001": "1000000",
    "eval-episodes {features} --episodes 1000000 --ways 20": "200,000,000",
    "run long.yaml": "100,000 bytes",
}


@pytest.fixture(scope="module")
def bad_inputs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("bad")
    (directory / "empty").mkdir()
    (directory / "long.yaml").write_text("description: " + "x" * 100_000)
    for split in ("train", "test"):
        write_classes(directory / "twice" / split, classes=2, images=1)
    return directory


@pytest.mark.parametrize(("command", "cause"), (MISTAKES | ABOVE_A_LIMIT).items())
def test_mistake(
    cli, monkeypatch, bad_inputs, workdir, source, data, model, features, command, cause
):
    monkeypatch.chdir(bad_inputs)
    paths = {"source": source, "data": data, "model": model, "features": features}
    outcome = cli(*(word.format(**paths) for word in command.split()), code=2)
    assert cause in outcome.err
    assert len(outcome.err.splitlines()) <= 5
    assert outcome.out == ""
    assert not list(workdir.glob("*/*/manifest.json"))


def test_a_failure_that_is_no_mistake_exits_with_1(cli, data, workdir):
    settings = "--epochs=1", "--set=lr=1e30", "--set=widths=4,4,4,4"
    outcome = cli("pretrain", data, *settings, code=1)
    assert "lr" in outcome.err
    assert outcome.out == ""
    assert not list(workdir.glob("models/*"))
