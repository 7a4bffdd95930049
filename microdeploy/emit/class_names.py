"""Gives the names of `--class-names` to the outputs that they fit, and spells them in C."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from microdeploy.emit.metadata import describe
from microdeploy.emit.output_forms import form_of
from microdeploy.emit.symbols import Symbols
from microdeploy.errors import InputError, suggestion
from microdeploy.memory.plan import Plan
from microdeploy.metadata import Metadata
from microdeploy.names import NAME_HEADINGS, loosely
from microdeploy.options import CompileOptions

# A detector's list may start with a class that it never reports.
_BACKGROUNDS = ("???", "background")


def with_class_names(plan: Plan, options: CompileOptions, model: Path) -> Plan:
    """They replace any that the model has."""
    if not (names := options.class_names):
        return plan
    metadata = describe(plan, Symbols(plan, options), options)
    judged = range(len(metadata.outputs))
    if options.labels_output is not None:
        judged = range(at := output_named(metadata, options.labels_output), at + 1)
    counts = {index: _counts(metadata, index, model) for index in judged}
    chosen = _fitting(metadata, counts, len(names))
    if not chosen and loosely(names[0]) in (*NAME_HEADINGS, *_BACKGROUNDS):
        chosen = _fitting(metadata, counts, len(names) - 1)
        names = names[1:] if chosen else names
    if not chosen:
        raise _misfit(metadata, counts, names)
    outputs = tuple(
        (replace(port, class_names=names) if index in chosen else port, operand)
        for index, (port, operand) in enumerate(plan.program.outputs)
    )
    return replace(plan, program=replace(plan.program, outputs=outputs))


def output_named(metadata: Metadata, name: str) -> int:
    names = [port.name for port in metadata.outputs]
    if name not in names:
        hint = f"{suggestion(name, names)}Its outputs are: {', '.join(names)}."
        raise InputError(f"--labels-output: the model has no output '{name}'.", hint)
    return names.index(name)


def class_axis(shape: Sequence[int], count: int) -> int:
    """Channels come last, or else right after the batch."""
    return max(axis for axis, extent in enumerate(shape) if extent == count)


def _counts(metadata: Metadata, index: int, model: Path) -> list[int] | None:
    """How many classes an output may have. None if it holds class numbers of no known range."""
    port, (form, classes) = metadata.outputs[index], form_of(metadata, index, model)
    if port.class_names:
        return [len(port.class_names)]
    if form == "scores":
        long = [extent for extent in port.shape if extent > 1]
        return list(dict.fromkeys([long[-1], *port.shape[1:2] * (len(port.shape) > 2)]))
    if classes is None:
        return None
    # A class's number must be the position of its name.
    return [len(classes)] if classes and classes == tuple(range(len(classes))) else []


def _fitting(metadata: Metadata, counts: dict[int, list[int] | None], count: int) -> list[int]:
    """A lone score has two classes only where nothing else does."""
    fitting = [at for at, known in counts.items() if count > 1 and count in (known or ())]
    unbounded = [at for at, known in counts.items() if known is None]
    if count == 2:
        ports = {at: metadata.outputs[at] for at in fitting}
        surer = [at for at, x in ports.items() if math.prod(x.shape) > 1 or "64" in x.dtype]
        fitting = surer or fitting
    return fitting + unbounded if fitting or not any(counts.values()) else []


def _misfit(
    metadata: Metadata, counts: dict[int, list[int] | None], names: tuple[str, ...]
) -> InputError:
    known = {metadata.outputs[at].name: found[0] for at, found in counts.items() if found}
    if not known:
        return InputError(
            "--class-names needs an output of scores, or of class numbers that count from 0.",
            "Export the model with its scores, or with its classes numbered from 0.",
        )
    sizes = " and ".join(f"'{name}' has {count}" for name, count in known.items())
    hint = "Give one name a line, for every class in the model's order, and no title."
    if len(names) + 1 in known.values():
        hint += " Many models have a class for the background, or for silence, at the start."
    shown = ", ".join(repr(name[:30]) for name in names[:3]) + "..." * (len(names) > 3)
    return InputError(
        f"--class-names gives {len(names)} name{'s' * (len(names) > 1)} ({shown}), and the output "
        f"{sizes} classes.",
        hint,
    )
