"""A directory, or one file, that each reader inspects for its layout."""

import functools
from dataclasses import dataclass
from pathlib import Path

from fscli.sources.archives import ArchiveExtractor
from fscli.sources.directory_scan import find_first_image, is_image, list_directory


@dataclass(frozen=True)
class ReadOptions:
    extractor: ArchiveExtractor | None = None
    path_column: str | None = None
    label_column: str | None = None
    read_boxes: bool = False
    ignored_directory: Path | None = None


class SourceDirectory:
    def __init__(self, path: Path, options: ReadOptions | None = None) -> None:
        self.path, self.options = path, options or ReadOptions()
        self.subdirectories, self.files = list_directory(path) if path.is_dir() else ([], [path])
        if self.options.ignored_directory in self.subdirectories:
            self.subdirectories.remove(self.options.ignored_directory)
        self.images = list(filter(is_image, self.files))

    @functools.cached_property
    def image_directories(self) -> dict[Path, str]:
        """The subdirectories with images at any depth, and the first image of each."""
        first_images = {directory: find_first_image(directory) for directory in self.subdirectories}
        return {directory: image for directory, image in first_images.items() if image}

    def has_files(self, *names: str) -> bool:
        return all((self.path / name).is_file() for name in names)

    def open(self, path: Path) -> "SourceDirectory":
        """Another directory, with the same options."""
        return SourceDirectory(path, self.options)

    def find_wrapped_directory(self) -> "SourceDirectory | None":
        """The only subdirectory, unless it is a class, as in an archive's top-level directory."""
        candidates = list(self.image_directories) or self.subdirectories
        if len(candidates) != 1:
            return None
        child = self.open(candidates[0])
        is_cycle = self.path.resolve().is_relative_to(child.path.resolve())
        is_class = child.images and not child.image_directories
        return None if is_cycle or is_class else child
