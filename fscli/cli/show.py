"""The `show` command: an artifact's lineage as text, as JSON or as a recipe."""

import json
import shlex
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from fscli.cli.options import make_argument, make_option
from fscli.cli.streams import expand_stdin_paths, write_stdout
from fscli.errors import UsageError
from fscli.runtime.text_output import escape_control_characters
from fscli.store.artifacts import PRODUCING_COMMANDS, Artifact

MANIFEST_KEYS = ("created", "format_version", "versions", "settings", "summary")


def show(
    path: Annotated[str, make_argument("PATH", "An artifact, or - for paths on stdin.")],
    as_recipe: Annotated[
        bool, make_option("Print a recipe that remakes it.", "--as-recipe")
    ] = False,
    as_json: Annotated[bool, make_option("Print its provenance as JSON.", "--json")] = False,
) -> None:
    """Check an artifact, and show where it came from.

    \b
    fscli show runs/models/cub-mfgn-conv4-*
    fscli show runs/results/cub-mfgn-conv4-5w1s-* --as-recipe > remake.yaml
    """
    from fscli.stages.export_recipe import export_recipe

    sources = expand_stdin_paths([path])
    if as_recipe and (as_json or len(sources) > 1):
        raise UsageError("--as-recipe takes one artifact, and cannot be combined with --json.")
    for artifact in map(Artifact.open, sources):
        artifact.verify()
        if as_recipe:
            write_stdout(export_recipe(artifact))
        elif as_json:
            write_stdout(json.dumps(_make_record(artifact)) + "\n")
        else:
            lines = _format_lineage(artifact, set())
            write_stdout("".join(f"{escape_control_characters(line)}\n" for line in lines))


def format_value(value: Any) -> str:
    """As `--set` takes it."""
    if isinstance(value, list):
        return ",".join(map(format_value, value))
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _make_record(artifact: Artifact) -> dict[str, Any]:
    parents = {role: artifact.find_input(role) for role in artifact.manifest["inputs"]}
    return {
        **{"path": str(artifact.path), "kind": artifact.kind, "digest": artifact.digest},
        **{key: artifact.manifest[key] for key in MANIFEST_KEYS},
        "attempt": artifact.attempt,
        "origins": artifact.manifest.get("origins", {}),
        "inputs": {role: parent and str(parent.path) for role, parent in parents.items()},
        "provenance": artifact.provenance.model_dump(mode="json"),
    }


def _format_lineage(artifact: Artifact, shown: set[Path]) -> Iterator[str]:
    from fscli.stages.export_recipe import get_call_settings

    shown.add(artifact.path)
    manifest = artifact.manifest
    parents = {role: artifact.find_input(role) for role in manifest["inputs"]}
    yield f"{artifact.kind}: {artifact.path}"
    yield f"  made      {manifest['created']}, in format version {manifest['format_version']}"
    by_origin: dict[str, dict[str, Any]] = defaultdict(dict)
    origins = manifest.get("origins", {})
    for name, value in get_call_settings(artifact).items():
        origin = origins.get(name) or origins.get(name.partition(".")[2], "unrecorded")
        by_origin[origin][name] = value
    for origin, values in by_origin.items():
        yield f"  settings  {_format_pairs(values)}  # origin: {origin}"
    summary = {name: value for name, value in artifact.summary.items() if name != "about"}
    yield f"  summary   {_format_pairs(summary)}"
    yield f"  versions  {_format_pairs(manifest['versions'])}"
    for role, parent in parents.items():
        name = Path(manifest["inputs"][role]["path"]).name
        yield f"  from      {role} {name}{'' if parent else ' (gone or changed)'}"
    if all(parents.values()) and (command := _make_command(artifact)):
        yield f"  command   {shlex.join(command)}"
    for parent in parents.values():
        if parent and parent.path not in shown:
            yield from _format_lineage(parent, shown)


def _format_pairs(values: dict[str, Any]) -> str:
    return shlex.join(f"{name}={format_value(value)}" for name, value in values.items())


def _make_command(artifact: Artifact) -> list[str] | None:
    """The one stage that makes it from its inputs. None if its source is not recorded."""
    from fscli.stages.export_recipe import get_call_settings, is_imported

    if artifact.kind == "predictor" or is_imported(artifact):
        return None
    arguments = {role: str(artifact.input(role)) for role in artifact.manifest["inputs"]}
    settings = get_call_settings(artifact)
    if artifact.kind in ("data", "features"):
        arguments |= {key: settings.pop(key) for key in ("source", "model") if key in settings}
    roles = [r for r in ("source", "augmented", "features", "model", "data") if r in arguments]
    if not roles:
        return None
    command = ["fscli", PRODUCING_COMMANDS[artifact.kind], arguments[roles[0]]]
    if role := {"model": "init", "features": "data"}.get(artifact.kind):
        command += [f"--{role}", arguments[role]] if role in arguments else []
    return command + [w for k, v in settings.items() for w in ("--set", f"{k}={format_value(v)}")]
