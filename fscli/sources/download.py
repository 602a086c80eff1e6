"""Fetching CIFAR-100 and Omniglot, with torchvision's URLs, checksums and downloader."""

import http.client
from pathlib import Path

from filelock import FileLock

from fscli.errors import FscliError, make_unknown_name_error
from fscli.runtime.progress import log
from fscli.store.dry_run import NotCachedError

DATA_SET_NAMES = ("cifar100", "omniglot")


def download_data_set(name: str, cache_directory: Path, dry_run: bool = False) -> Path:
    """The directory that holds the data set's archives. Existing ones are only verified."""
    if name not in DATA_SET_NAMES:
        raise make_unknown_name_error("download", name, DATA_SET_NAMES)
    from torchvision.datasets import CIFAR100, Omniglot
    from torchvision.datasets.utils import download_url

    omniglot = Omniglot.download_url_prefix
    checksums = {
        "cifar100": {CIFAR100.url: CIFAR100.tgz_md5},
        "omniglot": {f"{omniglot}/{part}.zip": md5 for part, md5 in Omniglot.zips_md5.items()},
    }
    directory = cache_directory / name
    if dry_run:
        if not all((directory / url.rpartition("/")[2]).is_file() for url in checksums[name]):
            raise NotCachedError("the data set is not downloaded yet")
        return directory
    directory.mkdir(parents=True, exist_ok=True)
    with FileLock(cache_directory / f"{name}.lock"):
        for url, md5 in checksums[name].items():
            log.info(f"Fetching {url}")
            try:
                download_url(url, directory, md5=md5)
            except (OSError, RuntimeError, http.client.HTTPException) as error:
                raise FscliError(
                    f"Could not download {url}: {str(error).rstrip('.')}.\n"
                    "Try again, or fetch the file another way and give its path as SOURCE."
                ) from None
    return directory
