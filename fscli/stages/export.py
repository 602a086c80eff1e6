"""`export`: a predictor to an ONNX file."""

from pathlib import Path
from typing import Any

from fscli.config.plugins import Plugins, load_plugins
from fscli.config.resolver import Request
from fscli.errors import UsageError
from fscli.inference.onnx_export import check_export_libraries, convert_to_onnx
from fscli.inference.opening import get_cache_directory
from fscli.inference.storage import load_predictor
from fscli.runtime.devices import open_runtime
from fscli.store.artifacts import PathLike
from fscli.store.output_files import prepare_output_file, write_output_file
from fscli.store.workspace import Workspace


def export(
    predictor: PathLike | None = None,
    *,
    output: PathLike,
    plugins: Plugins = None,
    workdir: PathLike | None = None,
    **settings: Any,
) -> Path:
    """Write `predictor`, by default the workspace's only one, as an fp32 ONNX model."""
    load_plugins(plugins)
    if Path(output).suffix.lower() != ".onnx":
        raise UsageError(f"--output {output} has no known format. Expected a name ending in .onnx.")
    check_export_libraries()
    workspace = Workspace.open(workdir)
    artifact = workspace.resolve_input(predictor, "predictor")
    request = Request.collect("export", None, settings | {"precision": "fp32"})
    loaded = load_predictor(artifact, request, "cpu", get_cache_directory(workspace))
    file = prepare_output_file(output)
    with open_runtime("cpu"):
        write_output_file(file, convert_to_onnx(loaded))
    return file
