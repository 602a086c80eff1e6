"""The `settings` command: every setting of a stage, with its value and where that came from."""

import importlib
from typing import TYPE_CHECKING, Annotated, Any

from fscli.cli.options import Recipe, Sets, Workdir, collect_settings, make_argument, make_option
from fscli.cli.streams import write_stdout
from fscli.errors import make_unknown_name_error
from fscli.runtime.progress import log
from fscli.runtime.text_output import format_columns

if TYPE_CHECKING:
    from fscli.config.resolver import Request, Setting


def settings(
    stage: Annotated[str, make_argument("STAGE", "A stage's command, or predict.")],
    method: Annotated[str | None, make_option("A method or an augmenter.", metavar="NAME")] = None,
    backbone: Annotated[
        str | None, make_option("A backbone.", metavar="NAME", topic="backbones")
    ] = None,
    classifier: Annotated[
        str | None, make_option("A classifier.", metavar="NAME", topic="classifiers")
    ] = None,
    data: Annotated[
        str | None,
        make_option("For pretrain. By default the workspace's only data.", metavar="PATH"),
    ] = None,
    sets: Sets = None,
    recipe: Recipe = None,
    workdir: Workdir = None,
) -> None:
    """Show each setting with its value and its origin.

    \b
    fscli settings pretrain --method vtl
    fscli settings eval-episodes --classifier svm
    """
    from fscli.config.recipes import STAGES
    from fscli.config.resolver import Request

    name, stages = stage.replace("-", "_"), (*STAGES, "predict")
    if name not in stages:
        raise make_unknown_name_error("stage", stage, [s.replace("_", "-") for s in stages])
    given = collect_settings(sets, name, method=method, backbone=backbone, classifier=classifier)
    request = Request.collect(name, recipe, given)
    if name == "pretrain":
        listed = _list_training_settings(request, data, workdir)
    else:
        listed = importlib.import_module(f"fscli.stages.{name}").resolve_settings(request).settings
    write_stdout(
        format_columns((s.name, _format_value(s.value), s.origin, s.description) for s in listed)
    )


def _list_training_settings(
    request: "Request", data: str | None, workdir: str | None
) -> list["Setting"]:
    """Without data, a default that depends on it shows every value that it can have."""
    from fscli.stages.pretrain import resolve_settings
    from fscli.store.workspace import Workspace
    from fscli.training.plan import resolve_for_typical_data

    workspace = Workspace(workdir)
    if data is not None or len(workspace.artifacts("data")) == 1:
        return resolve_settings(request, workspace.resolve_input(data, "data")).settings
    listed = []
    for cases in zip(*(r.settings for r in resolve_for_typical_data(request)), strict=True):
        values = dict.fromkeys(_format_value(case.value) for case in cases)
        varied = cases[0]._replace(value="|".join(values), origin="depends on the data")
        listed.append(varied if len(values) > 1 else cases[0])
    if any(setting.origin == "depends on the data" for setting in listed):
        log.info("Some defaults depend on the data. --data PATH shows the values that would run.")
    return listed


def _format_value(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(str, value)) or "-"
    return "-" if value is None else str(value)


COMMANDS = [settings]
