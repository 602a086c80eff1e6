"""The commands for labeling photos: `select-samples`, `predict`, `fit` and `export`."""

import os
from enum import StrEnum
from typing import Annotated, Any

import typer

import fscli
from fscli.cli.options import (
    Device,
    Force,
    Json,
    Plugins,
    Sets,
    Workdir,
    collect_settings,
    make_argument,
    make_artifact_argument,
    make_option,
)
from fscli.cli.predict_options import (
    MODEL_HELP,
    Classifier,
    Coverage,
    FalseRejectionRate,
    Model,
    Precision,
    Prompts,
    SkipUnreadable,
    Support,
    TextPrior,
    Unknown,
    Unlabeled,
)
from fscli.cli.process import configure_process
from fscli.cli.streams import expand_stdin_paths, list_inputs, print_artifacts, write_stdout
from fscli.errors import UsageError

Format = StrEnum("Format", "table csv json")


def select_samples(
    images: Annotated[
        list[str], make_argument("IMAGE_OR_DIRECTORY", "Unlabeled images, or - for paths on stdin.")
    ],
    budget: Annotated[int, typer.Option(help="How many to select.", metavar="N")] = 30,
    support: Support = None,
    output: Annotated[
        str | None, make_option("Also write a page to label them in.", metavar="FILE.html")
    ] = None,
    model: Model = None,
    skip_unreadable: SkipUnreadable = None,
    sets: Sets = None,
    device: Device = None,
    precision: Precision = None,
    plugins: Plugins = None,
    workdir: Workdir = None,
) -> None:
    """Print the paths of the images to label first, or next.

    \b
    fscli select-samples photos/ --budget 30 --output label.html
    fscli select-samples photos/ --support labels.csv
    """
    from fscli.runtime.text_output import escape_control_characters

    given = collect_settings(sets, skip_unreadable=skip_unreadable, precision=precision)
    given.update(support=support, model=model, output=output, budget=budget)
    given.update(plugins=plugins, workdir=workdir, device=device)
    configure_process()
    paths = fscli.select_samples(expand_stdin_paths(images), **given)
    write_stdout("".join(f"{escape_control_characters(os.fspath(path))}\n" for path in paths))


def predict(
    images: Annotated[
        list[str] | None,
        make_argument("IMAGE_OR_DIRECTORY", "What to label, or - for paths on stdin."),
    ] = None,
    support: Support = None,
    unlabeled: Unlabeled = None,
    text_prior: TextPrior = None,
    prompts: Prompts = None,
    test_data: Annotated[
        list[str] | None, make_option("Measure accuracy on these labeled images.", metavar="PATH")
    ] = None,
    model: Annotated[
        list[str] | None, make_option(f"{MODEL_HELP} Repeat it with --test-data.", metavar="NAME")
    ] = None,
    classifier: Classifier = None,
    top_k: Annotated[
        int | None, make_option("Give this many labels, best first.", metavar="K")
    ] = None,
    unknown: Unknown = None,
    false_rejection_rate: FalseRejectionRate = None,
    coverage: Coverage = None,
    format: Annotated[
        Format | None, make_option("Of stdout. By default a table, or nothing with --output.")
    ] = None,
    output: Annotated[
        str | None, make_option("A review page (.html), or a .csv or .json file.", metavar="FILE")
    ] = None,
    output_dir: Annotated[
        str | None, make_option("Copy each image into its class there.", metavar="DIRECTORY")
    ] = None,
    symlink: Annotated[bool, make_option("Link instead of copying.", "--symlink")] = False,
    skip_unreadable: SkipUnreadable = None,
    sets: Sets = None,
    device: Device = None,
    precision: Precision = None,
    plugins: Plugins = None,
    workdir: Workdir = None,
) -> None:
    """Label photos from a few examples of each class.

    With no images to label, it tests each support photo against the others.

    \b
    fscli predict --support birds/ holiday/ --format csv > labels.csv
    fscli predict --support labels.csv photos/ --unlabeled photos/ --output review.html
    fscli predict --support birds/ --test-data held-out/
    """
    from fscli.inference.output_formats import AnswerFormatter, format_reports, format_self_check

    given = collect_settings(
        sets,
        "predict",
        text_prior=text_prior,
        classifier=classifier,
        top_k=top_k,
        unknown=unknown,
        false_rejection_rate=false_rejection_rate,
        coverage=coverage,
        skip_unreadable=skip_unreadable,
        precision=precision,
    )
    given.update(support=support, unlabeled=unlabeled, prompts=prompts, test_data=test_data)
    given.update(model=model, output=output, output_dir=output_dir, symlink=symlink)
    given.update(plugins=plugins, workdir=workdir, device=device)
    format = format or (None if output else Format.table)
    if format:
        formatter = AnswerFormatter(format)
        given["on_answers"] = lambda answers: write_stdout(formatter.format_chunk(answers))
    configure_process()
    outcome: Any = fscli.predict(expand_stdin_paths(images) if images else None, **given)
    if format and not images:
        write_stdout((format_reports if test_data else format_self_check)(outcome, format))


def fit(
    support: Annotated[
        list[str] | None, make_argument("SUPPORT", "Class directories or label tables.")
    ] = None,
    unlabeled: Unlabeled = None,
    text_prior: TextPrior = None,
    prompts: Prompts = None,
    model: Model = None,
    classifier: Classifier = None,
    unknown: Unknown = None,
    false_rejection_rate: FalseRejectionRate = None,
    coverage: Coverage = None,
    skip_unreadable: SkipUnreadable = None,
    sets: Sets = None,
    device: Device = None,
    precision: Precision = None,
    plugins: Plugins = None,
    force: Force = False,
    workdir: Workdir = None,
    as_json: Json = False,
) -> None:
    """Store a classifier for `predict` and `export`.

    \b
    fscli fit birds/
    fscli fit labels.csv corrections.csv --unlabeled photos/
    """
    given = collect_settings(
        sets,
        "fit",
        text_prior=text_prior,
        classifier=classifier,
        unknown=unknown,
        false_rejection_rate=false_rejection_rate,
        coverage=coverage,
        skip_unreadable=skip_unreadable,
        precision=precision,
    )
    given.update(unlabeled=unlabeled, prompts=prompts, model=model)
    given.update(plugins=plugins, workdir=workdir, device=device, force=force)
    configure_process()
    artifact = fscli.fit(support, **given).artifact
    assert artifact is not None
    print_artifacts([artifact], as_json)


def export(
    output: Annotated[str, make_option("The file to write.", metavar="FILE.onnx")],
    predictor: Annotated[str | None, make_artifact_argument("PREDICTOR")] = None,
    unknown: Unknown = None,
    false_rejection_rate: FalseRejectionRate = None,
    plugins: Plugins = None,
    workdir: Workdir = None,
) -> None:
    """Write a predictor as a standalone ONNX file.

    \b
    fscli export --output birds.onnx
    fscli fit birds/ | fscli export - --output birds.onnx
    """
    given = collect_settings(None, unknown=unknown, false_rejection_rate=false_rejection_rate)
    if len(paths := list_inputs(predictor)) > 1:
        raise UsageError(f"--output takes one predictor, and stdin has {len(paths)}.")
    configure_process()
    file = fscli.export(paths[0], output=output, plugins=plugins, workdir=workdir, **given)
    write_stdout(f"{file}\n")


COMMANDS = [select_samples, predict, fit, export]
