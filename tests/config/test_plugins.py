import sys
from textwrap import dedent

import pytest
import torch

import fscli
from fscli.classifiers import CLASSIFIERS
from fscli.config import plugins
from fscli.errors import UsageError
from fscli.methods.baseline import Baseline
from fscli.store.artifacts import Artifact
from tests.conftest import QUICK

TINY = QUICK | {"widths": "4,4,4,4", "validations": 0}
SCALED = """
    from fscli.classifiers.prototype import Prototype
    from scale_constant import SCALE

    class Scaled(Prototype):
        source_files = ("scale_constant.py",)

        def score(self, state, query):
            return SCALE * super().score(state, query)
"""
COLLIDING = """
    from fscli import Options
    from fscli.methods.baseline import Baseline

    class Mine(Baseline):
        class Settings(Options):
            lr: float = 7
            seed: int = 8
            margin: float = 9
"""


@pytest.fixture(autouse=True)
def new_process(monkeypatch, tmp_path):
    monkeypatch.setattr(plugins, "loaded_classes", {})
    monkeypatch.chdir(tmp_path)
    yield
    sys.modules.pop("scale_constant", None)


def write_file(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(dedent(text))
    return path


def test_identity_follows_declared_files_and_not_the_directory(features, tmp_path):
    def evaluate(directory, scale):
        write_file(tmp_path / directory / "scale_constant.py", f"SCALE = {scale}")
        file = write_file(tmp_path / directory / "scaled.py", SCALED)
        return fscli.eval_episodes(features, classifier=f"{file}:Scaled", episodes=10)[0]

    first, negated = evaluate("a", "+1"), evaluate("a", "-1")
    assert first.summary["accuracy"] > 50 > 20 > negated.summary["accuracy"]
    assert evaluate("b", "+1").path == first.path


def test_colliding_settings_need_their_scope(cli, data, tmp_path):
    write_file(tmp_path / "mine.py", COLLIDING)
    command = (
        "pretrain",
        data,
        "--method",
        "./mine.py:Mine",
        "--epochs",
        1,
        "--set",
        "widths=4,4,4,4",
    )
    assert "Write stage.lr or method.lr" in cli(*command, "--set", "lr=1", code=2).err
    twice = ("--set", "margin=1", "--set", "method.margin=2")
    assert "'method.margin' is given twice" in cli(*command, *twice, code=2).err
    sets = ("--set", "method.lr=2", "--set", "stage.lr=0.01", "--set", "margin=3", "--seed", 4)
    model = Artifact.open(cli(*command, *sets).paths[0])
    expected = {"lr": 0.01, "method.lr": 2, "seed": 4, "method.seed": 8, "margin": 3}
    assert expected.items() <= model.settings.items()
    origins = model.manifest["origins"]
    assert [origins[name] for name in ("seed", "margin", "method.seed")] == [
        "flag",
        "call",
        "default",
    ]

    # A method that only trains needs none of its code afterwards.
    plugins.loaded_classes.clear()
    (tmp_path / "mine.py").unlink()
    assert cli("extract-features", model).paths


class EveryThirdImage:
    def count_steps(self, images, batch_size):
        return 2

    def sample_epoch(self, rng, labels, batch_size):
        return (3 * torch.arange(2 * batch_size)).view(2, -1).numpy()


class Observer(Baseline):
    def sampler(self):
        return EveryThirdImage()

    def make_optimizer(self, groups):
        Observer.optimizer, Observer.batches = torch.optim.RMSprop(groups), []
        return Observer.optimizer

    def forward(self, batch):
        Observer.batches.append((int(batch.step), float(batch.progress), batch.indices.tolist()))
        return super().forward(batch)


def test_a_method_sees_the_step_and_supplies_its_optimizer_and_sampler(data):
    model = fscli.pretrain(data, method=Observer, batch_size=2, **TINY | {"epochs": 2})
    assert model.settings["method"] == "test_plugins.py:Observer"
    assert Observer.batches == [
        (0, 0, [0, 3]),
        (1, 0.25, [6, 9]),
        (2, 0.5, [0, 3]),
        (3, 0.75, [6, 9]),
    ]
    assert {int(state["step"]) for state in Observer.optimizer.state.values()} == {4}


def test_a_built_in_class_is_its_name(data):
    by_class, by_name = (fscli.pretrain(data, method=m, **TINY) for m in (Baseline, "baseline"))
    assert by_class.path == by_name.path


def test_an_entry_point_is_imported_only_when_named(cli, data, tmp_path, monkeypatch):
    site = tmp_path / "site"
    write_file(
        site / "lab_models.py",
        """
        from fscli.backbones.conv4 import Conv4
        class Lab(Conv4): pass
    """,
    )
    write_file(
        site / "lab-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: lab\nVersion: 1.0"
    )
    write_file(
        site / "lab-1.0.dist-info/entry_points.txt", "[fscli.backbones]\nlab4 = lab_models:Lab"
    )
    monkeypatch.syspath_prepend(site)
    assert "From the package lab." in cli("list", "backbones").out
    assert "lab_models" not in sys.modules
    model = fscli.pretrain(data, backbone="lab4", **TINY)

    plugins.loaded_classes.clear()
    del sys.modules["lab_models"]
    assert "Add --plugin lab " in cli("extract-features", model, code=2).err
    assert "lab_models" not in sys.modules
    monkeypatch.setenv("FSCLI_PLUGINS", "lab")
    assert cli("extract-features", model).paths
    del sys.modules["lab_models"]


def test_a_class_without_a_file_never_shares_an_identity():
    def define():
        return type("InNotebook", (fscli.Classifier,), {"__module__": "builtins"})

    assert define().get_code_version() != define().get_code_version()


@pytest.mark.parametrize(
    ("text", "reference", "message"),
    [
        ("", "absent.py:Mine", "does not exist"),
        (COLLIDING, "mine.py:Mine", "must subclass fscli.Classifier"),
        (COLLIDING, "mine.py:Other", "got the class 'Other'"),
        ("\nimport absent_module", "mine.py:Mine", "line 2: ModuleNotFoundError"),
        ("class Mine(", "mine.py:Mine", "SyntaxError"),
        (SCALED.replace("from scale_", "# "), "mine.py:Scaled", "source_files of Scaled names no"),
    ],
)
def test_a_bad_reference_names_its_cause(tmp_path, text, reference, message):
    write_file(tmp_path / "mine.py", text)
    with pytest.raises(UsageError, match=message):
        CLASSIFIERS.register(reference)
