import shutil

import pytest

from fscli.inference import encoder
from tests.inference.inputs import COLORS, write_images
from tests.timm_models import write_timm


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return write_timm(tmp_path_factory.mktemp("timm") / "tiny")


@pytest.fixture(scope="session")
def image_template(tmp_path_factory):
    root = tmp_path_factory.mktemp("images")
    for (name, color), count in zip(COLORS.items(), (5, 3, 1), strict=True):
        write_images(root / "support" / name, color, count)
        write_images(root / "new" / name, color, 2, seed=1)
    return root


@pytest.fixture
def images(image_template, tmp_path, monkeypatch):
    """In the working directory, `support` has classes of 5, 3 and 1 images, and `new` of 2."""
    shutil.copytree(image_template, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def predict(cli, tiny, images):
    return lambda *arguments, **options: cli(
        "predict", "--support", "support", "--model", tiny, *arguments, **options
    )


@pytest.fixture
def decoded(monkeypatch):
    """The sources that are decoded for a model."""
    sources, open_image = [], encoder.open_image

    def record(source, min_side):
        sources.extend([source] if min_side > 1 else [])
        return open_image(source, min_side)

    monkeypatch.setattr(encoder, "open_image", record)
    return sources
