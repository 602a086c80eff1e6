"""`select-samples`: unlabeled images to the few that are worth labeling."""

import random
from pathlib import Path
from typing import Any

import torch

from fscli.config.plugins import Plugins, load_plugins
from fscli.config.resolver import Request
from fscli.errors import UsageError
from fscli.inference.encoder import EncodedImages
from fscli.inference.fitting import PredictorBuilder
from fscli.inference.input_files import Paths, list_images, to_paths
from fscli.inference.opening import PredictorSource, get_cache_directory
from fscli.inference.predictions import Answer
from fscli.inference.predictor import Predictor
from fscli.inference.review_page import REVIEW_GUESS_COUNT, render_review_page
from fscli.inference.selection import MAX_CANDIDATES, select_informative, select_representatives
from fscli.inference.settings import OutputSettings, resolve_settings
from fscli.runtime.devices import open_runtime
from fscli.runtime.progress import log
from fscli.store.artifacts import PathLike
from fscli.store.output_files import prepare_output_file, write_output_file
from fscli.store.workspace import Workspace

DEFAULT_BUDGET, MAX_BUDGET = 30, 2000


@torch.no_grad()
def select_samples(
    images: Paths,
    *,
    budget: int = DEFAULT_BUDGET,
    support: Paths | None = None,
    model: PathLike | None = None,
    output: PathLike | None = None,
    plugins: Plugins = None,
    workdir: PathLike | None = None,
    device: str | None = None,
    **settings: Any,
) -> list[Path]:
    """Up to `budget` of `images`, the most informative first. `output` is a page to label them."""
    load_plugins(plugins)
    if not isinstance(budget, int) or not 1 <= budget <= MAX_BUDGET:
        raise UsageError(f"--budget {budget} is out of range. Expected 1 to {MAX_BUDGET}.")
    if output and Path(output).suffix.lower() != ".html":
        raise UsageError(f"--output {output} has no known format. Expected a name ending in .html.")
    request, workspace = Request.collect("select_samples", None, settings), Workspace.open(workdir)
    precision = resolve_settings(request).get(OutputSettings).precision
    sources = to_paths(images)
    paths = list_images(sources)
    if len(paths) > MAX_CANDIDATES:
        log.info(f"Choosing among {MAX_CANDIDATES:,} of the {len(paths):,} images.")
        paths = sorted(random.Random(0).sample(paths, MAX_CANDIDATES))
    file = prepare_output_file(output) if output else None
    with open_runtime(device, precision) as runtime:
        if support:
            source = PredictorSource.read(
                support, None, None, request, device, workspace, sources, for_answers=False
            )
            predictor = source.open_predictor(model)
            class_names, answers = predictor.class_names, _select_next(predictor, paths, budget)
        else:
            builder = PredictorBuilder.create(
                request, model, runtime, get_cache_directory(workspace)
            )
            candidates = _drop_copies(builder.encoder.encode(paths, "Reading the images"), set())
            rows = select_representatives(candidates.fields["features"], budget)
            class_names = []
            answers = [Answer(candidates.paths[row], "", 0, None, None, [], False) for row in rows]
    if len(answers) < budget:
        log.info(f"Only {len(answers)} distinct images are left to label.")
    if file:
        write_output_file(file, render_review_page(answers, class_names))
    return [Path(answer.path) for answer in answers]


def _select_next(predictor: Predictor, paths: list[Path], budget: int) -> list[Answer]:
    if predictor.examples is None or predictor.rule.head.classifier.transductive:  # type: ignore[union-attr]
        raise UsageError("--support needs labeled images and an inductive classifier.")
    images = predictor.encoder.encode(paths, "Reading the images")
    candidates = _drop_copies(images, set(predictor.examples.digests))
    chunks = [
        candidates.select(rows.tolist()) for rows in torch.arange(len(candidates.paths)).split(512)
    ]
    answers = [a for chunk in chunks for a in predictor.compute_answers(chunk, REVIEW_GUESS_COUNT)]
    margins = [a.confidence - a.top[1].confidence for a in answers if len(a.top) > 1]
    rows = select_informative(
        candidates.fields["features"],
        torch.tensor(margins) if margins else None,
        torch.tensor([answer.similarity for answer in answers]),
        budget,
    )
    return [answers[row] for row in rows]


def _drop_copies(images: EncodedImages, labeled_digests: set[str]) -> EncodedImages:
    rows: dict[str, int] = {}
    for row, digest in enumerate(images.digests):
        if digest not in labeled_digests:
            rows.setdefault(digest, row)
    if not rows:
        raise UsageError("No image is left to label: each is unreadable or in the support.")
    return images.select(list(rows.values()))
