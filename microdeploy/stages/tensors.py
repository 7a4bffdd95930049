"""The tensors at which a model can be cut."""

from dataclasses import dataclass

from microdeploy.cutting import outline_of
from microdeploy.model_files.cuts import can_be_an_end
from microdeploy.stages.settings import Settings


@dataclass(frozen=True, kw_only=True)
class ModelTensor:
    """An input of a model file, or a result of one of its operators."""

    # `--inputs` and `--outputs` take any of these three. The last is a signature's, or empty.
    place: str
    name: str
    alias: str
    # The type of the operator that writes it. None for an input.
    operator: str | None
    # None where the file does not tell.
    dtype: str | None
    shape: tuple[int | None, ...] | None
    is_output: bool


def list_tensors(settings: Settings) -> list[ModelTensor]:
    """Of the whole model, whether or not it compiles. Constants and their like are left out."""
    outline = outline_of(settings.model, settings.options)
    varying = {*outline.inputs, *outline.written_by(outline.downstream(outline.inputs))}
    return [
        ModelTensor(
            place=outline.places[tensor.key],
            name=tensor.name,
            alias=tensor.alias,
            operator=outline.writers[tensor.key].type if tensor.key in outline.writers else None,
            dtype=tensor.dtype or None,
            shape=tensor.shape,
            is_output=tensor.key in outline.outputs,
        )
        for tensor in map(outline.tensors.__getitem__, outline.places)
        if tensor.key in outline.outputs or (tensor.key in varying and can_be_an_end(tensor))
    ]
