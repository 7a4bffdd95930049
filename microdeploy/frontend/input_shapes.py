"""Fixes the shape of each input, from the model file and `--input-shape`."""

from collections.abc import Container, Sequence

from microdeploy.errors import InputError, suggestion
from microdeploy.model_files.limits import check_tensor
from microdeploy.program import C_TYPES, Port, Shape


def resolve_inputs(
    declared: Sequence[tuple[str, Sequence[int | None], str]],
    given: dict[str, Shape],
    types: Container[str] = C_TYPES,
) -> list[Port]:
    """`declared` holds each input's name, extents and type. None is an extent that is open."""
    names = [name for name, _, _ in declared]
    for name, _, dtype in declared:
        require_c_type(name, dtype, types)
    for name in given:
        if name not in names:
            hint = f"{suggestion(name, names)}Its inputs are: {', '.join(names)}."
            raise InputError(f"--input-shape names '{name}', which is not an input.", hint)
    ports = [Port(name, _resolve(name, n, given.get(name)), dtype) for name, n, dtype in declared]
    for port in ports:
        check_tensor(f"the input '{port.name}'", port.shape)
        if 0 in port.shape:
            raise InputError(f"the input '{port.name}' is empty: its shape is {list(port.shape)}.")
    return ports


def require_c_type(name: str, dtype: str, types: Container[str] = C_TYPES) -> None:
    if dtype not in types:
        dtype = "string" if dtype == "object" else dtype
        raise InputError(
            f"'{name}' has the type {dtype}, which is not supported.",
            "Export the model with float32 or integer inputs and outputs.",
        )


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
