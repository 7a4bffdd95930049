"""What there is to say of a streamed input and of steps."""

from microdeploy.metadata import Metadata, Steps
from microdeploy.report import wording

_NAMES_SHOWN = 4


def resumable_remarks(metadata: Metadata, clock: float | None = None) -> list[str]:
    remarks = []
    if stream := metadata.stream:
        remarks.append(
            f"The input '{metadata.inputs[0].name}' arrives in {stream.rows:,} rows of "
            f"{stream.row_bytes:,} bytes, of which at most {stream.buffered_rows:,} are in RAM."
        )
    if stream and (camera := stream.camera):
        remarks[-1] += (
            f" Or it is made from a camera's {camera.width}x{camera.height} {camera.format} "
            f"pixels, from ({camera.left}, {camera.top}) with a downscale of {camera.downscale}."
        )
    if steps := metadata.steps:
        longest = steps.estimated_longest_cycles
        time = f" ({wording.milliseconds(longest, clock)} ms)" if clock else ""
        remarks.append(
            f"The longest step is an estimated {longest:,} cycles{time}. A run takes about "
            f"{steps.estimated_count:,} step{'s' * (steps.estimated_count > 1)}."
        )
    return remarks


def resumable_warnings(metadata: Metadata) -> list[str]:
    warnings = []
    if (stream := metadata.stream) and stream.buffered_rows == stream.rows:
        warnings.append(
            f"Streaming saves {metadata.name} no RAM: the input '{metadata.inputs[0].name}' is "
            f"kept whole{_for_readers(metadata)}. Its rows are pushed all the same."
        )
    if metadata.steps and metadata.steps.oversized:
        warnings.append(_oversized(metadata.steps))
    return warnings


def _for_readers(metadata: Metadata) -> str:
    receiver = next(item for item in metadata.functions if item.kernel == "receive")
    frame = receiver.outputs[0].place.buffer
    readers = [
        function.name
        for function in metadata.functions
        if any((item.place.buffer or "").partition(".")[0] == frame for item in function.inputs)
    ]
    return f" for {readers[-1]}" if readers else ""


def _oversized(steps: Steps) -> str:
    ranked = sorted(steps.oversized, key=lambda name: -steps.oversized[name])
    names = ", ".join(f"{name} ({steps.oversized[name]:,})" for name in ranked[:_NAMES_SHOWN])
    more = f" and {len(ranked) - _NAMES_SHOWN} more" if len(ranked) > _NAMES_SHOWN else ""
    return (
        f"These layers cannot be split into steps of {steps.bound_cycles:,} cycles, and their "
        f"estimated steps are longer: {names}{more}."
    )
