from pathlib import Path
from typing import Any

import click

import microdeploy
from microdeploy.cli import console
from microdeploy.cli.options import PATH, device_options

_VALUES_SHOWN = 16


@click.command("run")
@device_options
@click.option(
    "--input",
    "inputs",
    type=PATH,
    multiple=True,
    required=True,
    metavar="FILE",
    help="Samples: .npy, .npz, .bin, .csv or an image.",
)
@click.option("--output", type=PATH, metavar="FILE.npz", help="Save the outputs.")
@click.option("--dump-tensors", type=PATH, metavar="FILE.npz", help="Save each function's results.")
def command(model: str | None, as_json: bool, inputs: tuple[Path, ...], **flags: Any) -> None:
    """Run inference on a board, over serial."""
    from microdeploy.metadata import Metadata

    run = microdeploy.Deployment(model).run(*inputs, **flags)
    if as_json:
        samples = [[array.tolist() for array in result] for result in run.samples]
        ports = [port.as_dict() for port in Metadata(**run.metadata).outputs]
        console.emit_json({"board": run.board, "outputs": ports, "samples": samples})
        return
    for index, result in enumerate(run.samples):
        for port, array in zip(run.outputs, result, strict=True):
            click.echo(f"sample {index}, {port.name}: {_summary(array.ravel(), port)}")


def _summary(values: Any, port: "microdeploy.TensorInfo") -> str:
    text = " ".join(f"{value:.6g}" for value in values[:_VALUES_SHOWN].tolist())
    text += f" ... ({values.size} values)" if values.size > _VALUES_SHOWN else ""
    if values.size < 2:
        return text
    real = (float(values.max()) - (port.zero_point or 0)) * (port.scale or 1)
    return f"{text}  (largest: {real:.4g} at index {values.argmax()})"
