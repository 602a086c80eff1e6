"""`predict`: a support and new images to labels."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from fscli.classifiers._interface import load_classifier
from fscli.config.plugins import Plugins, load_plugins
from fscli.config.resolver import Request
from fscli.errors import UsageError
from fscli.inference.class_sorting import sort_into_classes
from fscli.inference.encoder import EncodedImages
from fscli.inference.held_out_report import HeldOutReport, evaluate_predictor
from fscli.inference.input_files import Paths, list_images, read_labeled_images, to_paths
from fscli.inference.opening import PredictorSource
from fscli.inference.output_formats import AnswerFormatter, format_reports, format_self_check
from fscli.inference.predictions import Answer, SelfCheck
from fscli.inference.predictor import Predictor
from fscli.inference.review_page import REVIEW_GUESS_COUNT, render_review_page
from fscli.inference.settings import FitSettings as Settings
from fscli.inference.settings import resolve_settings
from fscli.inference.training_files import TrainingFiles
from fscli.runtime.devices import open_runtime
from fscli.runtime.progress import log
from fscli.store.artifacts import PathLike
from fscli.store.output_files import (
    prepare_output_directory,
    prepare_output_file,
    write_output_file,
)
from fscli.store.workspace import Workspace

OUTPUT_FORMATS = {".html": "html", ".csv": "csv", ".json": "json", ".jsonl": "json"}


def predict(
    images: Paths | None = None,
    *,
    support: Paths | None = None,
    model: PathLike | Sequence[PathLike] | None = None,
    unlabeled: Paths | None = None,
    prompts: PathLike | None = None,
    test_data: Paths | None = None,
    output: PathLike | None = None,
    output_dir: PathLike | None = None,
    symlink: bool = False,
    on_answers: Callable[[list[Answer]], None] | None = None,
    plugins: Plugins = None,
    workdir: PathLike | None = None,
    device: str | None = None,
    **settings: Any,
) -> list[Answer] | SelfCheck | list[HeldOutReport]:
    """Label `images`, and call `on_answers` with each chunk of answers as soon as it is ready.

    With `test_data`, report on each `model`. With neither, test the support against itself.
    """
    load_plugins(plugins)
    models: list[Any] = [*model] if isinstance(model, list | tuple) and model else [model or None]
    if images is not None and test_data:
        raise UsageError("Give either images to label or --test-data, not both.")
    if len(models) > 1 and not test_data:
        raise UsageError(
            f"--model is given {len(models)} times. Only --test-data compares several."
        )
    if (output_dir and images is None) or (symlink and not output_dir):
        raise UsageError("--output-dir needs images to label, and --symlink needs --output-dir.")
    format = _get_output_format(
        output, images is not None, [*to_paths(support), *to_paths(test_data)]
    )
    sources, sorted_directory = to_paths(images), to_paths(output_dir)
    paths = [] if images is None else list_images(sources, sorted_directory)
    test_classes = read_labeled_images(to_paths(test_data))
    exclude = [*sources, *sorted_directory, *to_paths(test_data)]
    request = Request.collect("predict", None, settings)
    source = PredictorSource.read(
        support, unlabeled, prompts, request, device, Workspace.open(workdir), exclude
    )
    _check_transduction(source, len(paths))
    file = prepare_output_file(output) if output else None
    directory = prepare_output_directory(output_dir, "--output-dir") if output_dir else None

    with open_runtime(device):
        if test_data:
            reports = [evaluate_predictor(source.open_predictor(m), test_classes) for m in models]
            _write_text(file, format_reports(reports, format))
            return reports
        if images is None:
            check = source.open_predictor(models[0]).cross_validate()
            _write_text(file, format_self_check(check, format))
            return check
        predictor, chunks = _encode_images(source, models[0], paths)
        answers, page_answers = [], []
        for encoded in chunks:
            chunk = predictor.compute_answers(encoded)
            if format == "html":
                page_answers += predictor.compute_answers(encoded, REVIEW_GUESS_COUNT)
            answers += chunk
            if directory:
                sort_into_classes(chunk, directory, symlink)
            if on_answers:
                on_answers(chunk)
    if not answers:
        raise UsageError("None of the images to label can be read.")
    if file and format == "html":
        write_output_file(file, render_review_page(page_answers, predictor.class_names))
        log.info(f"Open {file} in a browser to review the labels.")
    elif file:
        _write_text(file, AnswerFormatter(format).format_chunk(answers))
    return answers


def _get_output_format(output: PathLike | None, has_images: bool, inputs: list[Path]) -> str:
    if output is None:
        return "json"
    file = Path(output).expanduser()
    suffixes = [s for s, format in OUTPUT_FORMATS.items() if has_images or format != "html"]
    if file.suffix.lower() not in suffixes:
        raise UsageError(f"--output {file} has no known format. Expected {', '.join(suffixes)}.")
    if file.exists() and any(path.exists() and file.samefile(path) for path in inputs):
        raise UsageError(f"--output {file} would overwrite labels that this call reads.")
    return OUTPUT_FORMATS[file.suffix.lower()]


def _write_text(file: Path | None, text: str) -> None:
    if file:
        write_output_file(file, text.encode())


def _check_transduction(source: PredictorSource, image_count: int) -> bool:
    """Whether the classifier is transductive. If so, it needs enough images to label."""
    ways = len(source.origin.classes) if isinstance(source.origin, TrainingFiles) else 0
    name = resolve_settings(source.request).get(Settings).classifier
    if not ways or not load_classifier(name).transductive:
        return False
    if image_count < ways:
        raise UsageError(
            f"{name} is transductive: it learns from the images to label, and needs at least as "
            f"many as there are classes ({ways}). Give more, or choose another --classifier."
        )
    return True


def _encode_images(
    source: PredictorSource, model: PathLike | None, paths: list[Path]
) -> tuple[Predictor, Iterable[EncodedImages]]:
    """The predictor and the chunks of images. A transductive classifier is fitted to them all."""
    if not _check_transduction(source, len(paths)):
        predictor = source.open_predictor(model)
        return predictor, predictor.encoder.iterate_chunks(paths, "Labeling")
    assert isinstance(source.origin, TrainingFiles)
    log.info("The classifier is transductive: each label depends on the other images.")
    builder = source.create_builder(model)
    images = builder.encoder.encode(paths, "Labeling")
    _check_transduction(source, len(images.paths))
    return builder.fit(source.origin, images.fields["features"])[0], [images]
