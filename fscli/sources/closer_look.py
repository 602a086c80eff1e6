"""`base.json`, `val.json` and `novel.json`, from Chen et al.'s "A Closer Look" code."""

import json
from pathlib import Path

from fscli.errors import UsageError
from fscli.sources.listing import Listing, find_split_files, read_text
from fscli.sources.path_resolution import ListedImage, resolve_listed_images
from fscli.sources.source_directory import SourceDirectory


def read_closer_look(directory: SourceDirectory) -> Listing | None:
    images = []
    for file, split in find_split_files(directory.files, ".json").items():
        if '"image_names"' in (text := read_text(file)):
            rows = _parse_list(file, text, split)
            images += resolve_listed_images(file, rows, directory.options.extractor)
    return Listing("closer-look json", images) if images else None


def _parse_list(file: Path, text: str, split: str) -> list[ListedImage]:
    try:
        content = json.loads(text)
        names = dict(enumerate(content["label_names"]))
        pairs = zip(content["image_names"], content["image_labels"], strict=True)
        return [(str(path), str(names[label]), split) for path, label in pairs]
    except json.JSONDecodeError as error:
        raise UsageError(
            f"{file} is not valid JSON: {error}. In paths, write / for each backslash."
        ) from None
    except (KeyError, TypeError, ValueError):
        raise UsageError(
            f"{file} needs 'image_names' and 'image_labels' of equal length, with each label an "
            "index into 'label_names'."
        ) from None
