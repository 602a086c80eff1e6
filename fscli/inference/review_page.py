"""The review page: one HTML file with its thumbnails, in which answers are corrected."""

import base64
import io
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jinja2

from fscli.images.decode import UnreadableImage, open_image
from fscli.inference.predictions import UNKNOWN, Answer
from fscli.runtime.cores import count_usable_cores
from fscli.runtime.progress import log, track_progress
from fscli.runtime.text_output import escape_control_characters, format_csv
from fscli.store.artifacts import compute_fingerprint

MAX_IMAGES = 20_000
REVIEW_GUESS_COUNT = 3
THUMBNAIL_SIZE, SMALL_THUMBNAIL_SIZE, MAX_LARGE_THUMBNAILS = 224, 144, 2000


def render_review_page(answers: Sequence[Answer], class_names: list[str]) -> bytes:
    """Rejected images come first, and then the least confident."""
    if len(answers) > MAX_IMAGES:
        log.warning(f"The page shows the {MAX_IMAGES:,} least sure of {len(answers):,} images.")
    answers = sorted(answers, key=lambda a: (a.label in class_names, a.confidence))[:MAX_IMAGES]
    paths = dict.fromkeys(path for a in answers for path in (a.path, a.nearest) if path)
    indices = {path: index for index, path in enumerate(paths)}
    labels = {name: index for index, name in enumerate(class_names)}
    size = THUMBNAIL_SIZE if len(paths) <= MAX_LARGE_THUMBNAILS else SMALL_THUMBNAIL_SIZE
    thumbnails = []
    with (
        ThreadPoolExecutor(count_usable_cores()) as pool,
        track_progress("Making thumbnails", len(paths)) as advance,
    ):
        for thumbnail in pool.map(lambda path: _encode_thumbnail(Path(path), size), paths):
            thumbnails.append(thumbnail)
            advance(1)
    items = [
        {
            "image": indices[answer.path],
            "nearest": indices.get(answer.nearest or ""),
            "label": labels.get(answer.label, -1),
            "confidence": answer.confidence if answer.top else None,
            "guesses": [labels[guess.label] for guess in answer.top[:REVIEW_GUESS_COUNT]],
            # Absolute, since the browser saves the table in another directory.
            "cell": format_csv([[str(Path(answer.path).absolute())]]).removesuffix("\n"),
        }
        for answer in answers
    ]
    data = {
        "id": compute_fingerprint(items, class_names),
        "classes": class_names,
        "unassigned": UNKNOWN if UNKNOWN not in class_names else "unlabeled",
        "paths": [escape_control_characters(path) for path in paths],
        "thumbnails": thumbnails,
        "items": items,
    }
    loader = jinja2.PackageLoader("fscli.inference", "")
    template = jinja2.Environment(loader=loader, autoescape=True).get_template("review_page.html")
    return template.render(data=data).encode()


def _encode_thumbnail(path: Path, size: int) -> str:
    """A JPEG in base64. Empty for a predictor's support image that has since been moved."""
    try:
        image = open_image(path, size)
    except UnreadableImage:
        return ""
    image.thumbnail((size, size))
    image.info.clear()
    image.save(file := io.BytesIO(), "JPEG", quality=70, optimize=True)
    return base64.b64encode(file.getvalue()).decode()
