"""What a report says of a front end, and what `run` says of a clip."""

from collections.abc import Sequence

from microdeploy.metadata import Metadata
from microdeploy.report.wording import share
from microdeploy.validate.clips import Clip, Detection


def frontend_remarks(metadata: Metadata, clock: float | None) -> list[str]:
    if (frontend := metadata.frontend) is None:
        return []

    def time(samples: int) -> str:
        return f"{round(1000 * samples / frontend.sample_rate, 2):,.10g} ms"

    own = sum(f.estimated_cycles for f in metadata.functions if f.name in frontend.functions)
    rate = metadata.estimated_cycles * frontend.sample_rate / frontend.stride_samples
    text = (
        f"The front end {frontend.name} takes sound at {frontend.sample_rate:,} Hz, and makes "
        f"{frontend.features} features of {time(frontend.window_samples)} every "
        f"{time(frontend.hop_samples)}. The model runs every {time(frontend.stride_samples)}, on "
        f"the last {time(frontend.first_samples)}. The front end has {own:,} of each inference's "
        f"predicted cycles, and {frontend.state_bytes:,} bytes of the state. Keeping up takes "
        f"a predicted {rate / 1e6:.3g} MHz"
    )
    text += f", which is {share(round(rate), round(clock))} of the clock." if clock else "."
    text += " To run the model less often, give --audio-every." * bool(clock and rate > clock)
    if decision := frontend.decision:
        stride = frontend.stride_samples
        text += (
            f" A class is detected when its mean is above {decision.threshold:g} over "
            f"{time(decision.smoothing_inferences * stride)}, and at most once in "
            f"{time((decision.quiet_inferences + 1) * stride)}."
        )
    return [text]


def clip_lines(clip: Clip, outputs: Sequence[str], decision: object) -> list[str]:
    """`outputs` has a line for each output of its strongest inference."""
    count, at = len(clip.times), clip.times[clip.strongest_sample - clip.first_sample]
    lines = [
        f"{clip.file or 'sound'}: {clip.seconds:.2f} s, {count:,} inference{'s' * (count > 1)}"
    ]
    lines += [f"  {'strongest, ' * (count > 1)}at {at:.2f} s, {line}" for line in outputs]
    lines += [f"  detected {_name(item)} at {item.seconds:.2f} s" for item in clip.detections]
    return lines + ["  nothing detected"] * bool(decision and not clip.detections)


def _name(detection: Detection) -> str:
    return detection.class_name or f"class {detection.class_index}"
