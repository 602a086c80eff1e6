"""Recognizing a source's layout."""

from pathlib import Path

from fscli.errors import UsageError
from fscli.sources.archives import find_archives
from fscli.sources.class_directories import (
    read_class_directories,
    read_omniglot,
    read_split_directories,
)
from fscli.sources.closer_look import read_closer_look
from fscli.sources.cub import has_cub_index, read_cub
from fscli.sources.directory_scan import warn_ignored
from fscli.sources.label_tables import read_table_layout
from fscli.sources.listing import Listing
from fscli.sources.pickles import read_cifar100, read_split_pickles
from fscli.sources.source_directory import ReadOptions, SourceDirectory
from fscli.sources.stanford_dogs import read_stanford_dogs
from fscli.sources.tiered_imagenet import read_tiered_imagenet

# Each returns None for another layout. Index files come first, since they carry more information.
INDEX_READERS = (
    *(read_cub, read_cifar100, read_closer_look, read_tiered_imagenet, read_split_pickles),
    read_table_layout,
)
DIRECTORY_READERS = (read_split_directories, read_omniglot, read_stanford_dogs)
_MASK_DIRECTORY_NAMES = {"segmentations", "segmentation", "masks", "annotations", "annotation"}


def read_source(path: Path, options: ReadOptions) -> Listing:
    """List the images of a directory, an archive or an index file."""
    if not path.exists():
        raise UsageError(f"The source {path} does not exist.")
    assert options.extractor
    directory, is_extracted = SourceDirectory(path, options), False
    class_list_directories: list[Path] = []
    while True:
        if listing := next(filter(None, (read(directory) for read in INDEX_READERS)), None):
            return listing
        archives = [] if is_extracted else find_archives(directory.files)
        for archive in archives if directory.image_directories else []:
            options.extractor.check_extracted_copy(archive)
        class_list_directories += _list_class_list_candidates(directory)
        if listing := next(filter(None, (read(directory) for read in DIRECTORY_READERS)), None):
            break
        if archives and not directory.image_directories:
            warn_ignored("images outside the archives", directory.images)
            directory, is_extracted = directory.open(options.extractor.extract(archives)), True
        elif child := directory.find_wrapped_directory() or _find_data_set(directory):
            warn_ignored("images outside any class directory", directory.images)
            directory = child
        elif directory.path.is_dir():
            listing = read_class_directories(directory)
            break
        else:
            raise UsageError(
                f"{path} is not a source that fscli reads. Give a directory of class directories, "
                "a tar or zip archive, or a CSV file with the columns path and label."
            )
    listing.class_list_directories = class_list_directories
    return listing


def _find_data_set(directory: SourceDirectory) -> SourceDirectory | None:
    """The data set among sibling directories, such as `CUB_200_2011/` beside `segmentations/`."""
    children = list(directory.image_directories)
    candidates = [child for child in children if has_cub_index(child)] or [
        child
        for child in children
        if child.name.lower() not in _MASK_DIRECTORY_NAMES
        or not directory.open(child).image_directories
    ]
    if len(candidates) != 1 or len(children) == 1:
        return None
    data_set = directory.open(candidates[0])
    if not data_set.image_directories:
        return None
    warn_ignored(f"directories beside {data_set.path}", [c for c in children if c != data_set.path])
    return data_set


def _list_class_list_candidates(directory: SourceDirectory) -> list[Path]:
    """The directory itself, `splits/` in it, and subdirectories such as `splits/bertinetto/`."""
    splits = directory.path / "splits"
    below = [splits, *directory.open(splits).subdirectories] if splits.is_dir() else []
    return [directory.path, *below] if directory.path.is_dir() else []
