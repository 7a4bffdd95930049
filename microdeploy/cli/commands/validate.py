from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from microdeploy.cli import console
from microdeploy.cli.options import PATH, device_options
from microdeploy.errors import CheckError

_MISMATCHES_SHOWN = 5


@click.command("validate")
@device_options
@click.option("--samples", type=click.IntRange(min=1), metavar="N", help="How many to compare.")
@click.option("--data", type=PATH, metavar="FILE", help="Inputs to use in place of random ones.")
@click.option("--seed", type=click.IntRange(min=0), default=0, help="For the random inputs.")
@click.option("--save-golden", type=PATH, metavar="FILE", help="Keep the reference's results.")
@click.option("--golden", type=PATH, metavar="FILE", help="Judge by results that were kept.")
@click.option("--labels", type=PATH, metavar="FILE", help="The class of each sample of --data.")
@click.option("--per-layer", is_flag=True, help="Compare each function's results too.")
def command(
    model: str | None,
    as_json: bool,
    seed: int,
    save_golden: Path | None,
    per_layer: bool,
    **flags: Any,
) -> int:
    """Compare a board's results with an independent reference."""
    from microdeploy.report.layer_table import layer_blocks
    from microdeploy.report.tables import as_text
    from microdeploy.stages.settings import resolve_settings
    from microdeploy.stages.validation import validate_model

    result = validate_model(
        resolve_settings(model, needs_board=True, **flags), seed, save_golden, per_layer
    )
    status = 0 if result.passed else CheckError.exit_status
    if as_json:
        console.emit_json({"passed": result.passed, **asdict(result)})
        return status
    click.echo(f"Reference: {result.reference}\nTolerance: {result.tolerance}")
    for note in result.notes:
        click.echo(f"Note: {note}")
    for mismatch in result.mismatches[:_MISMATCHES_SHOWN]:
        worst = mismatch.difference
        click.echo(
            f"  sample {mismatch.sample}, {mismatch.output}: {worst.wrong_elements} elements "
            f"differ; at {list(worst.index)} the board has {worst.actual}, not {worst.expected}"
        )
    if per_layer:
        click.echo(f"\n{as_text(layer_blocks(result.layers, result.first_difference))}\n")
    if accuracy := result.accuracy:
        click.echo(
            f"Accuracy: {accuracy.device:.2%} on the board, "
            f"{accuracy.reference:.2%} in the reference"
        )
    agreeing = result.samples - len({mismatch.sample for mismatch in result.mismatches})
    verdict = click.style("PASS", fg="green") if result.passed else click.style("FAIL", fg="red")
    click.echo(
        f"{verdict}: {result.model} on {result.board} agrees on {agreeing} of {result.samples} "
        f"samples (largest difference: {result.largest_error:.3g})"
        + (", but a layer differs" if result.first_difference and not result.mismatches else "")
    )
    return status
