"""`prepare-data`: from images in any known layout to a packed store, split by class."""

import os
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from fscli.config.recipes import RecipeLike
from fscli.config.resolver import Request, Resolved, resolve
from fscli.errors import UsageError
from fscli.images.near_duplicates import group_duplicates
from fscli.images.originals import SOURCES, record_originals, record_recipe_settings
from fscli.images.pack import Packer
from fscli.images.source_images import SourceImage, read_size
from fscli.images.store import DEFAULT_SIZE
from fscli.settings import Added, Options, PathText, Seed
from fscli.sources.archive_formats import check_encoding
from fscli.sources.archives import ArchiveExtractor
from fscli.sources.listing import Listing
from fscli.sources.payload import read_notes, select_readable, write_payload
from fscli.sources.random_splits import split_images
from fscli.sources.row_selection import (
    add_rotations,
    compute_content_digest,
    select_images,
    sort_in_store_order,
)
from fscli.sources.source_directory import ReadOptions
from fscli.sources.source_loading import load_source
from fscli.sources.split_assignment import BY_IMAGE, SEEDED, assign_classes, check_split_settings
from fscli.sources.splits import SPLIT_NAMES, is_benchmark
from fscli.sources.summary import log_summary
from fscli.store.artifacts import Artifact, PathLike, compute_fingerprint
from fscli.store.plan import Plan
from fscli.store.workspace import Workspace

MIN_SIZE, MAX_SIZE = 8, 1024


class Settings(Options):
    source: PathText | None = None
    """A directory, an archive, a CSV file or `demo`, for a recipe to give in place of SOURCE."""
    split: PathText | None = None
    """A shipped split, a directory of base.txt, val.txt and novel.txt, `seeded` or `by-image`. By
    default the source's own, else that of the benchmark with its class names, else `seeded`."""
    seed: Seed = 0
    """Decides the seeded split, its folds, and the split by image."""
    folds: Annotated[int | None, Field(ge=2), Added(None)] = None
    """Divide the classes into this many folds, of which one is novel."""
    fold: Annotated[int | None, Field(ge=0), Added(None)] = None
    """The novel fold, from 0 to folds - 1. By default 0."""
    size: Annotated[int, Field(ge=MIN_SIZE, le=MAX_SIZE)] | None = None
    """The side of the stored images. By default their own if all are one square size of at most
    84, 28 for Omniglot, else 84."""
    crop: bool = False
    """Crop each image to its bounding box (CUB-200-2011, NABirds and Stanford Dogs)."""
    rotations: bool = False
    """Make four classes of each by rotations of 90 degrees, as is usual for Omniglot."""
    skip_unreadable: bool = False
    """Continue without the files that cannot be read, and list them."""
    path_column: Annotated[str | None, Added(None)] = None
    """The heading of a label table's column of image paths, if it is not recognized."""
    label_column: Annotated[str | None, Added(None)] = None
    """The heading of a label table's column of classes, if it is not recognized or ambiguous."""
    zip_encoding: Annotated[str | None, AfterValidator(check_encoding), Added(None)] = None
    """The encoding of names in a zip file that are not UTF-8, such as cp437 or gbk."""
    download: bool = False
    """Fetch the source, which is `cifar100` or `omniglot`."""
    name: str | None = None
    """The data's name in directories and reports. By default the split's, else the source's."""


def prepare_data(
    source: PathLike | None = None,
    *,
    recipe: RecipeLike = None,
    workdir: PathLike | None = None,
    force: bool = False,
    **settings: Any,
) -> Artifact:
    """Decode a source's images once, into a data artifact. See `Settings` for the keywords."""
    resolved = resolve_settings(Request.collect("prepare_data", recipe, settings))
    options, workspace = resolved.get(Settings), Workspace.open(workdir, force)
    if not (source := source or options.source):
        raise UsageError(
            "Give a source: a directory of class directories, an archive, a CSV file, or `demo`.\n"
            "It is SOURCE for `fscli prepare-data`, and --source for `fscli run`."
        )
    extractor = ArchiveExtractor(workspace.root / SOURCES, options.zip_encoding, workspace.dry_run)
    read_options = ReadOptions(extractor, options.path_column, options.label_column, options.crop)
    listing, source_name = load_source(source, workspace, read_options, options.download)
    fold = (options.fold or 0) if options.folds else None
    split, assignment = assign_classes(listing, options.split, options.seed, options.folds, fold)
    class_sizes = Counter(image.label for image in listing.images)
    unused_classes = sorted(class_sizes.keys() - (assignment or class_sizes).keys())
    is_published = is_benchmark(split, listing.layout, class_sizes) and not options.crop
    images = select_images(listing, assignment, options.crop)
    name = options.name or (split if split in SPLIT_NAMES else source_name)

    packer = Packer(images)
    with packer.pool:
        size = _measure_images(packer, images, options.size or listing.default_size, options.crop)
        if split == BY_IMAGE:
            images.sort(key=lambda image: image.id)
            groups = group_duplicates(packer.hash_source_images(images))
            split_images(images, groups.tolist(), options.seed)
        images = sort_in_store_order(add_rotations(images) if options.rotations else images)
        folds = {"folds": options.folds, "fold": fold}
        summary = {
            **{"name": name, "size": size, "split": split, **folds, "layout": listing.layout},
            **{"cropped": options.crop, "benchmark": split if is_published else None},
        }
        # Settings that only decide how the source is read act through `content`. And since
        # skip_unreadable changes no pixel, a run that adds it resumes the one that failed.
        identity = options.model_dump(include={"crop", "rotations", "name"}) | folds
        seed = options.seed if split in (SEEDED, BY_IMAGE) else None
        revision = max(image.decoder_revision for image in images)
        plan = Plan(
            "data",
            name if fold is None else f"{name}-fold{fold}",
            identity | {"split": split, "size": size, "seed": seed},
            content=compute_fingerprint(
                listing.layout, compute_content_digest(images), unused_classes
            ),
            resolved=resolved,
            code={"decoder": revision} if revision > 1 else {},
        )
        data = workspace.get_or_create(
            plan,
            lambda pending: write_payload(
                pending, packer, images, summary, unused_classes, options.skip_unreadable
            ),
        )
    notes = read_notes(data)
    rows = select_readable(images, notes["skipped"], options.skip_unreadable)
    if not workspace.dry_run:
        record_originals(data, rows)
        record_recipe_settings(data, _make_recipe_settings(source, options, split, listing))
        log_summary(data, images, notes)
    return data


def resolve_settings(request: Request) -> Resolved:
    resolved = resolve(request, [Settings])
    options = resolved.get(Settings)
    check_split_settings(options.split, options.folds, options.fold)
    return resolved


def _make_recipe_settings(
    source: PathLike, options: Settings, split: str, listing: Listing
) -> dict[str, Any]:
    """The settings that differ from their defaults, valid in any working directory."""
    settings = options.model_dump(exclude_defaults=True) | {"source": os.fspath(source)}
    is_name = {"source": options.download or listing.layout == "demo", "split": split != "lists"}
    paths = {k: str(Path(settings[k]).expanduser().resolve()) for k in is_name if not is_name[k]}
    return settings | paths


def _measure_images(packer: Packer, images: list[SourceImage], size: int | None, crop: bool) -> int:
    """Set the digests, and return the stored size. Headers are read only if they decide it."""
    first = None if size or crop else next(filter(None, map(read_size, images)), None)
    native_size = first[0] if first and MIN_SIZE <= first[0] == first[1] < DEFAULT_SIZE else None
    sizes = packer.measure_images(images, read_sizes=native_size is not None)
    return size or (native_size if native_size and len(sizes) == 1 else DEFAULT_SIZE)
