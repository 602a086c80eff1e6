"""The `report` and `compare` commands."""

import json
from dataclasses import asdict
from typing import Annotated

import fscli
from fscli.cli.options import (
    Workdir,
    make_argument,
    make_option,
)
from fscli.cli.streams import expand_stdin_paths, write_stdout


def report(
    results: Annotated[
        list[str] | None, make_argument("RESULT", "Paths, or - for stdin. By default every result.")
    ] = None,
    format: Annotated[
        str | None,
        make_option("table, json, csv, md, latex or html. By default by --output.", metavar="NAME"),
    ] = None,
    output: Annotated[
        str | None, make_option("Write to this file.", "--output", "-o", metavar="FILE")
    ] = None,
    figures: Annotated[
        str | None, make_option("Save PDF and PNG figures here.", metavar="DIRECTORY")
    ] = None,
    tables: Annotated[
        str | None,
        make_option(
            "Of summary, accuracy, verdict and difference. By default by format.", metavar="LIST"
        ),
    ] = None,
    workdir: Workdir = None,
) -> None:
    """Tabulate results, or make a page with figures.

    \b
    fscli report
    fscli report --tables summary --output table.tex
    fscli report --output report.html --figures figures/
    """
    paths = expand_stdin_paths(results) if results else None
    text = fscli.report(
        paths, format=format, output=output, figures=figures, tables=tables, workdir=workdir
    )
    if output is None:
        write_stdout(text)


def compare(
    results: Annotated[list[str], make_argument("RESULT...", "Paths, or - for stdin.")],
    baseline: Annotated[
        list[str],
        make_option("The results to compare with: paths, or - for stdin.", metavar="RESULT..."),
    ],
    as_json: Annotated[
        bool, make_option("Print a JSON object for each comparison.", "--json")
    ] = False,
) -> None:
    """Test whether results beat their baselines.

    \b
    fscli compare runs/results/*-mfgn-* --baseline runs/results/*-protonet-*
    fscli compare runs/results/* --baseline runs/results/*-protonet-* --json
    """
    from fscli.reporting.comparisons import format_comparisons

    comparisons = fscli.compare(expand_stdin_paths(results), expand_stdin_paths(baseline))
    if as_json:
        write_stdout("".join(json.dumps(asdict(comparison)) + "\n" for comparison in comparisons))
    else:
        write_stdout(format_comparisons(comparisons))


COMMANDS = [report, compare]
