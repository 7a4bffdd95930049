from pathlib import Path
from typing import Any

import click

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
def command(
    model: str | None,
    as_json: bool,
    inputs: tuple[Path, ...],
    output: Path | None,
    dump_tensors: Path | None,
    **flags: Any,
) -> None:
    """Run inference on a board, over serial."""
    from microdeploy.stages.firmware import build_firmware
    from microdeploy.stages.running import run_samples
    from microdeploy.stages.settings import resolve_settings
    from microdeploy.stages.tracing import TRACING, save_tensors, trace_samples
    from microdeploy.validate.data_files import read_samples, write_outputs

    settings = resolve_settings(model, needs_board=True, **flags)
    firmware = build_firmware(settings, TRACING if dump_tensors else None)
    metadata = firmware.project.metadata
    given = read_samples(list(inputs), metadata["inputs"])
    if dump_tensors:
        results, traces = trace_samples(firmware, settings, given)
        save_tensors(dump_tensors, traces, metadata["functions"])
    else:
        results = run_samples(firmware, settings, given)
    ports = metadata["outputs"]
    if output:
        write_outputs(output, results, ports)
    if as_json:
        samples = [[array.tolist() for array in result] for result in results]
        console.emit_json(
            {"board": firmware.project.board.name, "outputs": ports, "samples": samples}
        )
        return
    for index, result in enumerate(results):
        for port, array in zip(ports, result, strict=True):
            click.echo(f"sample {index}, {port['name']}: {_summary(array.ravel(), port)}")


def _summary(values: Any, port: dict[str, Any]) -> str:
    text = " ".join(f"{value:.6g}" for value in values[:_VALUES_SHOWN].tolist())
    text += f" ... ({values.size} values)" if values.size > _VALUES_SHOWN else ""
    if values.size < 2:
        return text
    real = (float(values.max()) - port.get("zero_point", 0)) * port.get("scale", 1)
    return f"{text}  (largest: {real:.4g} at index {values.argmax()})"
