"""What the stages need to know about the functions that plug-ins supplied."""

import logging

from microdeploy.errors import InputError, ToolError
from microdeploy.metadata import Function, Metadata, Operator
from microdeploy.options import CompileOptions
from microdeploy.validate.references import Expected, Job, expected_outputs
from microdeploy.validate.references.runtime import StandIn

_log = logging.getLogger(__name__)


def warn_of_idle_plugins(metadata: Metadata, options: CompileOptions) -> None:
    used = {item.plugin.name for item in metadata.functions if item.plugin}
    for plugin in options.plugins:
        if plugin.name not in used:
            _log.warning("The plug-in %s took nothing in %s.", plugin.name, options.name)


def reference_answers(job: Job, metadata: Metadata) -> Expected:
    """As `expected_outputs`, but a custom operator that nothing can judge gets its own advice."""
    try:
        return expected_outputs(job)
    except ToolError as error:
        judged = {(0, item.index) for item in job.stand_ins}
        unjudged = {
            op.type.removeprefix("CUSTOM:"): function.plugin.name
            for function, op in _custom_operators(metadata)
            if function.plugin and (op.subgraph, op.index) not in judged
        }
        if not unjudged:
            raise
        name, plugin = next(iter(unjudged.items()))
        raise InputError(
            error.message,
            f'Give the plug-in {plugin} a function under @plugin.reference("{name}"), which serves '
            "outside loops and branches.",
        ) from error


def stand_ins(metadata: Metadata, options: CompileOptions) -> tuple[StandIn, ...]:
    """The main graph's custom operators for which a plug-in has a reference."""
    found = []
    for function, op in _custom_operators(metadata):
        name = op.type.removeprefix("CUSTOM:")
        shapes = tuple(tuple(a.shape) for a in function.outputs)
        owner = next((item for item in options.plugins if item.has_reference(name)), None)
        if owner and not op.subgraph:
            found.append(StandIn(op.index, name, shapes, owner))
    return tuple(found)


def _custom_operators(metadata: Metadata) -> list[tuple[Function, Operator]]:
    """Each with the plug-in's function that computes it."""
    supplied = [function for function in metadata.functions if function.plugin]
    return [(f, op) for f in supplied for op in f.source_ops if op.type.startswith("CUSTOM:")]
