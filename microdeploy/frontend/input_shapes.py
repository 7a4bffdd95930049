"""Fixes the shape of each input, from the model file and `--input-shape`."""

from collections.abc import Sequence

from microdeploy.errors import InputError, suggestion
from microdeploy.model_files.limits import check_tensor
from microdeploy.program import Shape


def resolve_input_shapes(
    declared: Sequence[tuple[str, Sequence[int | None]]], given: dict[str, Shape]
) -> list[Shape]:
    """`declared` holds each input's name and extents, with None where the file leaves one open."""
    names = [name for name, _ in declared]
    for name in given:
        if name not in names:
            hint = f"{suggestion(name, names)}Its inputs are: {', '.join(names)}."
            raise InputError(f"--input-shape names '{name}', which is not an input.", hint)
    shapes = [_resolve(name, extents, given.get(name)) for name, extents in declared]
    for name, shape in zip(names, shapes, strict=True):
        check_tensor(f"the input '{name}'", shape)
        if 0 in shape:
            raise InputError(f"the input '{name}' is empty: its shape is {list(shape)}.")
    return shapes


def _resolve(name: str, extents: Sequence[int | None], given: Shape | None) -> Shape:
    pattern = ",".join("?" if extent is None else str(extent) for extent in extents)
    if given is None:
        if None in extents[1:]:
            raise InputError(
                f"the input '{name}' has the open shape {pattern}.",
                f"Fix it with --input-shape {name}={pattern}, with a number for each '?'.",
            )
        return tuple(1 if extent is None else extent for extent in extents)
    pairs = zip(extents[1:], given[1:], strict=False)
    if len(given) != len(extents) or any(fixed not in (None, new) for fixed, new in pairs):
        raise InputError(
            f"--input-shape {name}={','.join(map(str, given))} does not fit its shape {pattern}.",
            "Only the batch and the open dimensions can change.",
        )
    return given
