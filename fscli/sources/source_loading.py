"""From SOURCE, which is a path, the name of a download or `demo`, to a listing."""

import dataclasses
import os
from pathlib import Path

from fscli.errors import UsageError
from fscli.images.originals import SOURCES
from fscli.sources.archives import get_archive_stem
from fscli.sources.directory_scan import normalize_name
from fscli.sources.download import download_data_set
from fscli.sources.layout_detection import read_source
from fscli.sources.listing import Listing
from fscli.sources.source_directory import ReadOptions
from fscli.store.artifacts import PathLike
from fscli.store.workspace import Workspace


def load_source(
    source: PathLike, workspace: Workspace, options: ReadOptions, download: bool
) -> tuple[Listing, str]:
    """The source's images, and its name."""
    text = os.fspath(source)
    path = Path(text).expanduser().resolve()
    if download:
        path = download_data_set(text, workspace.root / SOURCES, workspace.dry_run)
    elif text == "demo" and not path.exists():
        from fscli.sources.demo import generate_demo  # It imports matplotlib.

        return generate_demo(), text
    # With `fscli prepare-data .`, the figures and extracted archives in ./runs are no class.
    listing = read_source(path, dataclasses.replace(options, ignored_directory=workspace.root))
    if workspace.root != path and workspace.root.is_relative_to(path):
        prefix = f"{workspace.root}{os.sep}"
        outside = [image for image in listing.images if not image.path.startswith(prefix)]
        listing.images = outside or listing.images
    if not listing.images:
        raise UsageError(f"{path} lists no images.")
    stem = get_archive_stem(path)
    name = path.name if path.is_dir() else path.stem if stem == path.name else stem
    return listing, normalize_name(name)
