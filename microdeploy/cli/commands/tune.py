from typing import Any

import click

import microdeploy
from microdeploy.cli import console
from microdeploy.cli.options import device_options


@click.command("tune")
@device_options
@click.option(
    "--top",
    type=click.IntRange(min=1),
    metavar="N",
    help="Tune the N hottest workloads.  [default: those that take 90% of the time]",
)
@click.option(
    "--budget",
    type=click.FloatRange(min=0),
    metavar="SECONDS",
    help="Start no further build after this long.",
)
def command(model: str | None, as_json: bool, **flags: Any) -> None:
    """Measure kernel variants for the hottest functions."""
    result = microdeploy.Deployment(model).tune(**flags)
    if as_json:
        workloads = [
            {**vars(item), "default": item.default.model_dump(), "best": item.best.model_dump()}
            for item in result.workloads
        ]
        console.emit_json({**vars(result), "workloads": workloads})
        return
    rows = [
        [
            ", ".join(item.functions),
            item.best.kernel,
            *(f"{m.count or 0:,}" for m in (item.default, item.best)),
            item.best.unit,
        ]
        for item in result.workloads
    ]
    console.emit_table(["Functions", "Best kernel", "Default", "Best", "Unit"], rows)
    has_gain = any(item.best.kernel != item.default.kernel for item in result.workloads)
    step = f"Apply the best with --tuning-log {result.log}"
    verdict = step if has_gain else f"None in {result.log} beats the default kernels."
    click.echo(f"Measured {result.measured} variants. {verdict}")
    if result.remaining:
        click.echo(f"The budget ran out with {result.remaining} left. Run again to go on.")
