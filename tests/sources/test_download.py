"""--download, against a server on loopback."""

import functools
import hashlib
import http.server
import threading
from pathlib import Path

import pytest

import fscli
from fscli.errors import FscliError, UsageError
from fscli.sources.splits import load_listed_split
from tests import layouts


def compute_md5(path):
    return hashlib.md5(Path(path).read_bytes()).hexdigest()


@pytest.fixture
def served(tmp_path, monkeypatch):
    from torchvision.datasets import CIFAR100, Omniglot

    root = layouts.write_omniglot_zips(tmp_path / "served")
    names = sorted(load_listed_split("cifar-fs"))
    cifar = layouts.write_archive(layouts.write_cifar100(root, names) / "cifar-100-python", "gztar")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=root)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(CIFAR100, "url", f"{address}/cifar-100-python.tar.gz")
        monkeypatch.setattr(CIFAR100, "tgz_md5", compute_md5(cifar))
        monkeypatch.setattr(Omniglot, "download_url_prefix", address)
        monkeypatch.setattr(
            Omniglot, "zips_md5", {z.stem: compute_md5(z) for z in root.glob("*.zip")}
        )
        yield root
        server.shutdown()


@pytest.mark.parametrize(("name", "images"), [("cifar100", 200), ("omniglot", 8)])
def test_downloads_once(tmp_path, served, name, images):
    data = fscli.prepare_data(name, download=True, workdir=tmp_path / "runs")
    assert data.summary["images"] == images
    served.rename(tmp_path / "offline")
    assert fscli.prepare_data(name, download=True, workdir=tmp_path / "runs").path == data.path


def test_a_wrong_checksum_or_name_is_refused(tmp_path, served):
    (served / "cifar-100-python.tar.gz").write_text("<html>Please log in</html>")
    with pytest.raises(FscliError, match=r"Could not download .* corrupted"):
        fscli.prepare_data("cifar100", download=True, workdir=tmp_path / "runs")
    with pytest.raises(UsageError, match="Did you mean 'cifar100'"):
        fscli.prepare_data("cifar-100", download=True, workdir=tmp_path / "runs")
