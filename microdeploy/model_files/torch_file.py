"""Reads a `.pt2` file from `torch.export`, for the compiler and the reference."""

import io
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import util
from pathlib import Path
from typing import Any

import numpy as np

from microdeploy.errors import InputError, ToolError


def load_program(path: Path, data: bytes) -> Any:
    """`data` is the content of `path`."""
    if util.find_spec("torch") is None:
        raise ToolError(
            f"{path} is a PyTorch model, and PyTorch is not installed.",
            "Install it with: pip install 'microdeploy[torch]'. Or export the model to ONNX.",
        )
    import torch

    try:
        with quiet_torch():
            return torch.export.load(io.BytesIO(data))
    except Exception as error:
        raise InputError(
            f"PyTorch {torch.__version__} cannot read {path}: it is damaged or too new.",
            "Save it again with this version's torch.export.save, or export it to ONNX.",
        ) from error


def graph_arguments(program: Any, inputs: Sequence[np.ndarray]) -> list[Any]:
    """What the program's flat graph takes: its weights, with `inputs` in their places."""
    import torch

    stored, given = {**program.state_dict, **program.constants}, iter(inputs)

    def argument(spec: Any) -> Any:
        if spec.kind.name == "TOKEN":
            # It only orders side effects, such as checks.
            return torch.zeros(0)
        if spec.kind.name != "USER_INPUT":
            return stored[spec.target].detach().clone()
        return spec.arg.value if hasattr(spec.arg, "value") else torch.tensor(next(given))

    return [argument(spec) for spec in program.graph_signature.input_specs]


def user_outputs(program: Any, results: Sequence[Any]) -> list[Any]:
    pairs = zip(program.graph_signature.output_specs, results, strict=True)
    return [item for spec, item in pairs if spec.kind.name == "USER_OUTPUT" and item is not None]


@contextmanager
def quiet_torch() -> Iterator[None]:
    """PyTorch logs tracebacks and warnings about its own internals."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
