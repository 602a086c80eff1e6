"""The commands that list and delete the contents of a workspace."""

import json
import sys
from typing import TYPE_CHECKING, Annotated, Any

from fscli.cli.names import NAME_TOPICS, describe_names
from fscli.cli.options import Workdir, make_argument, make_option
from fscli.cli.show import format_value, show
from fscli.cli.streams import expand_stdin_paths, write_stdout
from fscli.errors import UsageError, make_unknown_name_error
from fscli.runtime.progress import log
from fscli.runtime.text_output import format_columns
from fscli.store.artifacts import KIND_DIRECTORIES, UNFINISHED, Artifact

if TYPE_CHECKING:
    from fscli.stages.list_artifacts import ListedArtifact
    from fscli.store.inventory import InventoryEntry

MAX_LISTED_SETTINGS = 6


def list_(
    topic: Annotated[
        str,
        make_argument(
            "[TOPIC]",
            f"artifacts (the default); one kind: {', '.join(KIND_DIRECTORIES.values())} or "
            f"{UNFINISHED}; or the names of {', '.join(NAME_TOPICS)}.",
            "topics",
        ),
    ] = "artifacts",
    workdir: Workdir = None,
    as_json: Annotated[bool, make_option("Print a JSON object for each line.", "--json")] = False,
) -> None:
    """List artifacts, or the names that options take.

    \b
    fscli list
    fscli list models --json
    fscli list methods
    """
    if topic in NAME_TOPICS:
        names = describe_names(topic).items()
        lines = (json.dumps({"name": name, "description": text}) + "\n" for name, text in names)
        write_stdout("".join(lines) if as_json else format_columns(names))
        return
    from fscli.stages.list_artifacts import list_artifacts
    from fscli.store.workspace import Workspace

    kind = next((k for k, plural in KIND_DIRECTORIES.items() if plural == topic), topic)
    if kind not in (*KIND_DIRECTORIES, *describe_names("topics")):
        raise make_unknown_name_error("topic", topic, describe_names("topics"))
    workspace = Workspace(workdir)
    listed = list_artifacts(*{kind} - {"artifacts"}, workdir=workspace)
    if not listed:
        log.info(
            f"{workspace.root} has no such artifacts. You can also list: {', '.join(NAME_TOPICS)}."
        )
    lines = (json.dumps(_make_record(item)) + "\n" for item in listed)
    write_stdout("".join(lines) if as_json else format_columns(map(_make_row, listed)))


def _make_record(item: "ListedArtifact") -> dict[str, Any]:
    manifest = item.artifact.manifest if item.artifact else {}
    return {
        **{"path": str(item.path), "kind": item.kind, "status": item.status, "bytes": item.size},
        **{key: manifest.get(key) for key in ("created", "settings", "summary")},
        "distinguishing_settings": item.distinguishing_settings,
    }


def _make_row(item: "ListedArtifact") -> tuple[str, ...]:
    pairs = [f"{name}={format_value(v)}" for name, v in item.distinguishing_settings.items()]
    if len(pairs) > MAX_LISTED_SETTINGS:
        pairs[MAX_LISTED_SETTINGS:] = [f"and {len(pairs) - MAX_LISTED_SETTINGS} more"]
    if item.status != "finished":
        pairs.insert(0, f"({item.status})")
    accuracy = _format_accuracy(item.artifact) if item.artifact else ""
    return item.kind, str(item.path), _format_size(item.size), accuracy, " ".join(pairs)


def _format_accuracy(artifact: Artifact) -> str:
    summary = artifact.summary
    if artifact.kind != "result":
        return f"{summary['val_accuracy']:.2f} on val" if summary.get("val_accuracy") else ""
    split = artifact.settings["split"]
    suffix = f" on {split}" * (split != "novel") + " (transductive)" * summary["transductive"]
    return f"{summary['accuracy']:.2f} ± {summary['ci95']:.2f}{suffix}"


def _format_size(byte_count: int) -> str:
    exponent = min(4, max(1, (len(str(byte_count)) - 1) // 3))
    return f"{byte_count / 1000**exponent:5.1f} {' kMGT'[exponent]}B"


def remove(
    paths: Annotated[list[str], make_argument("PATH...", "Artifacts, or - for paths on stdin.")],
    dry_run: Annotated[bool, make_option("Only list what would be deleted.", "--dry-run")] = False,
    yes: Annotated[bool, make_option("Do not ask for confirmation.", "--yes", "-y")] = False,
    workdir: Workdir = None,
) -> None:
    """Delete artifacts, and all that were made from them.

    \b
    fscli remove runs/models/cub-vtl-conv4-* --dry-run
    fscli remove runs/data/cub-* --yes
    """
    from fscli.stages.remove import remove as remove_artifacts

    def confirm(entries: list["InventoryEntry"]) -> bool:
        write_stdout("".join(f"{entry.path}\n" for entry in entries))
        size = _format_size(sum(entry.count_bytes() for entry in entries)).strip()
        log.info(
            f"{'Would delete' if dry_run else 'To delete'}: {len(entries)} artifact(s), {size}."
        )
        if dry_run or yes:
            return True
        if "-" in paths or not (sys.stdin and sys.stdin.isatty()):
            raise UsageError("Nothing was deleted: there is no terminal to confirm on. Add --yes.")
        print("Delete them? [y/N] ", end="", file=sys.stderr, flush=True)
        return sys.stdin.readline().strip().lower() in ("y", "yes")

    targets = expand_stdin_paths(paths)
    deleted = remove_artifacts(targets, dry_run=dry_run, workdir=workdir, confirm=confirm)
    log.info("Deleted." if deleted and not dry_run else "Nothing was deleted.")


def clean(workdir: Workdir = None) -> None:
    """Delete unfinished artifacts that no job is working on.

    Their checkpoints are deleted too. Finished artifacts are never touched.

    \b
    fscli clean --workdir /scratch/runs
    """
    from fscli.store.workspace import Workspace

    deleted = list(Workspace(workdir).clear_unfinished())
    log.info("\n".join(f"Deleted {directory}" for directory in deleted) or "Nothing was deleted.")


COMMANDS = [list_, show, remove, clean]
