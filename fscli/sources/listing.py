"""What every reader returns, and the parsing that several of them share."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from fscli.errors import UsageError
from fscli.images.source_images import SourceImage

_SPLIT_SYNONYMS = {
    **dict.fromkeys(("base", "train", "training"), "base"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("novel", "test", "testing"), "novel"),
}


@dataclass
class Listing:
    """The images of a source. Either all of them have a split, or none has."""

    layout: str
    images: list[SourceImage]
    default_split: str | None = None
    """The shipped split that this layout implies."""
    default_size: int | None = None
    class_list_directories: list[Path] = field(default_factory=list)
    """Directories in the source with `train.txt` and the like, which may define its own split."""


def parse_split_name(name: str) -> str | None:
    """`base`, `val` or `novel`, from `train`, `Meta-Test` and the like."""
    return _SPLIT_SYNONYMS.get(re.sub(r"^meta[-_ ]?", "", name.strip().lower()))


def parse_split_suffix(stem: str) -> str | None:
    """The split that ends a file name, as in `mini-imagenet-train`."""
    return parse_split_name(re.split("[-_]", stem)[-1])


def find_split_files(files: Iterable[Path], *suffixes: str) -> dict[Path, str]:
    """The split of each file that is named after one, such as `train.csv`."""
    splits = {f: parse_split_name(f.stem) for f in files if f.suffix.lower() in suffixes}
    return {file: split for file, split in splits.items() if split}


def read_text(path: Path) -> str:
    if path.exists() and not path.is_file():  # Opening a FIFO could block forever.
        raise UsageError(f"Cannot read {path}: not a regular file.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8 (in Excel: 'CSV UTF-8').")
    return text
