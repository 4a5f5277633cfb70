"""`muzero export`: writes an agent's network as ONNX models."""

import json
import re
import sys
from argparse import Namespace
from contextlib import redirect_stdout
from importlib.util import find_spec
from pathlib import Path

import torch

from muzero.build.model_names import open_model
from muzero.cli.files import find_unused_path, validate_output_path
from muzero.errors import MuZeroError, UserError
from muzero.inference.export import export_onnx_models
from muzero.storage import write_directory


def run_export(arguments: Namespace) -> None:
    """Write the ONNX models of `arguments.agent` to a new directory, and print their paths."""
    if not find_spec("onnxscript"):
        raise UserError("ONNX is an extra. Install it with `pip install onnxscript onnxruntime`.")
    if arguments.out:
        output_directory = validate_output_path(arguments.out, "--out")
    else:
        stem = re.sub(r"[^\w.-]+", "-", Path(arguments.agent).name.removesuffix(".safetensors")).strip("-.")
        output_directory = find_unused_path(Path(f"{stem or 'agent'}-onnx"), "")
    torch.set_num_threads(1)
    with redirect_stdout(sys.stderr):  # a user's module may print
        model = open_model(arguments.agent, arguments.imports)
        try:
            onnx_models = export_onnx_models(model.network, model.spec)
        except RuntimeError as error:
            if not model.settings.custom.get_module_names():
                raise
            cause = str(error).partition("\n")[0]
            raise UserError(f"torch cannot export this network's custom classes: {cause}") from error
    paths = {name: output_directory / f"{name}.onnx" for name in onnx_models}
    try:
        write_directory(output_directory, {path.name: onnx_models[name] for name, path in paths.items()})
    except OSError as error:
        raise MuZeroError(f"cannot write {output_directory}: {error.strerror}.") from error
    print(json.dumps(paths, default=str) if arguments.json else f"Wrote {' and '.join(map(str, paths.values()))}")
