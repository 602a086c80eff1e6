import shutil

import pytest
import timm
import torch

from fscli.backbones.pretrained import Pretrained, is_timm
from fscli.errors import UsageError
from tests.timm_models import write_timm


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    return write_timm(tmp_path_factory.mktemp("timm") / "resnet", "test_resnet", {})


def assert_same_weights(name, directory):
    assert is_timm(name)
    actual, expected = (Pretrained.fetch(str(n), 32).state_dict() for n in (name, directory))
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize("suffix", ["", "snapshots/abc"])
def test_a_directory_in_the_hub_cache_needs_no_config(tmp_path, resnet, suffix):
    repository = tmp_path / "models--timm--test_resnet.r160_in1k"
    for name in ("blobs", "refs", "snapshots/abc"):
        (repository / name).mkdir(parents=True)
    shutil.copy(resnet / "model.safetensors", repository / "blobs/123")
    (repository / "refs/main").write_text("abc")
    (repository / "snapshots/abc/model.safetensors").symlink_to("../../blobs/123")
    assert_same_weights(str(repository / suffix), resnet)


def test_a_hub_name_takes_the_config_and_weights_of_its_repository(resnet, monkeypatch):
    def download(repo_id, filename, **_):
        if repo_id != "owner/model":
            raise OSError("404")
        return str(resnet / filename)

    monkeypatch.setattr(timm.models._hub, "hf_hub_download", download)
    assert_same_weights("hf-hub:owner/model", resnet)
    with pytest.raises(UsageError, match=r"config\.json from 'hf-hub:owner/other': 404"):
        Pretrained.fetch("hf-hub:owner/other")


def test_a_deprecated_alias_loads_its_current_model(resnet, monkeypatch):
    create_model, sources = timm.create_model, {"resnet18.fb_ssl_yfcc100m_ft_in1k": resnet}
    expected = Pretrained.fetch(str(resnet), 32).state_dict()
    monkeypatch.setattr(
        timm, "create_model", lambda name, **kw: create_model(f"local-dir:{sources[name]}", **kw)
    )
    torch.testing.assert_close(Pretrained.fetch("timm/ssl_resnet18", 32).state_dict(), expected)
