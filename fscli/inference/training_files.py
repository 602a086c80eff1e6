"""The files that a predictor learns from, read and checked before any model is opened."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fscli.classifiers._interface import load_classifier
from fscli.config.resolver import Resolved
from fscli.errors import UsageError, make_unknown_name_error
from fscli.inference.input_files import ClassImages, list_images, read_labeled_images
from fscli.inference.neighbor_graph import MIN_NODE_COUNT
from fscli.inference.settings import FitSettings
from fscli.sources.directory_scan import find_first_image, list_directory, normalize_name
from fscli.sources.listing import read_text
from fscli.store.artifacts import PathLike


@dataclass(frozen=True)
class TrainingFiles:
    classes: ClassImages
    """Empty if only the class names are given."""
    descriptions: dict[str, list[str]]
    """Every class, in order, with any prompts for it."""
    unlabeled: list[Path]

    @classmethod
    def read(
        cls,
        support: Sequence[Path],
        unlabeled: Sequence[Path],
        prompts: PathLike | None,
        resolved: Resolved,
        exclude: Sequence[Path] = (),
    ) -> "TrainingFiles":
        """`exclude` has the other paths of the call that hold no class, even inside the support."""
        settings = resolved.get(FitSettings)
        descriptions = _read_prompts(Path(prompts).expanduser()) if prompts else {}
        classes: ClassImages = {}
        if settings.text_prior and all(p.is_dir() and not find_first_image(p) for p in support):
            names = (normalize_name(d.name) for root in support for d in list_directory(root)[0])
            descriptions = {name: [] for name in names} | descriptions
        else:
            classes = read_labeled_images(support, [*exclude, *unlabeled])
            for name in descriptions.keys() - classes.keys():
                raise make_unknown_name_error("class in --prompts", name, classes)
            descriptions = {name: descriptions.get(name, []) for name in classes}
        if not descriptions:
            raise UsageError(
                "There are no classes. Give --support class directories, a label table or a "
                "predictor, or give --prompts a file of class names."
            )
        if unlabeled and (not classes or load_classifier(settings.classifier).transductive):
            raise UsageError("--unlabeled needs support images and an inductive --classifier.")
        unlabeled_images = list_images(unlabeled) if unlabeled else []
        if unlabeled:
            check_unlabeled_count(len(unlabeled_images))
        return cls(classes, descriptions, unlabeled_images)


def check_unlabeled_count(count: int) -> None:
    if count < MIN_NODE_COUNT:
        raise UsageError(f"--unlabeled needs at least {MIN_NODE_COUNT} images; it has {count}.")


def _read_prompts(file: Path) -> dict[str, list[str]]:
    """Lines of `CLASS` or `CLASS: description`. A class can have several."""
    prompts: dict[str, list[str]] = {}
    for number, line in enumerate(read_text(file).splitlines(), 1):
        name, _, description = (part.strip() for part in line.partition(":"))
        if name:
            prompts.setdefault(normalize_name(name), []).extend(filter(None, [description]))
        elif description:
            raise UsageError(f"Line {number} of {file} has no class. Expected CLASS: description.")
    if not prompts:
        raise UsageError(f"--prompts {file} is empty. Expected lines of CLASS: description.")
    return prompts
