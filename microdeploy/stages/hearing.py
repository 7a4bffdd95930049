"""The part of a validation that plays sound through a device's front end."""

import logging
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from microdeploy.audio_parameters import parameters_of
from microdeploy.device.sound import Inference, is_sound, padded, push_sound
from microdeploy.errors import CheckError, InputError
from microdeploy.metadata import Metadata
from microdeploy.progress import working_on
from microdeploy.report.validation import Mismatch, Validation
from microdeploy.stages.build import Firmware
from microdeploy.stages.run import open_session
from microdeploy.stages.settings import Settings
from microdeploy.validate.audio_features import ExpectedFeatures, expected_features, varied_sound
from microdeploy.validate.clips import frontend_of, strongest
from microdeploy.validate.comparison import Tolerance, compare
from microdeploy.validate.labels import Accuracy, Labels
from microdeploy.validate.references import Referee
from microdeploy.validate.references.child import RefusedError
from microdeploy.validate.samples import Sample
from microdeploy.validate.verdict import Verdict

_log = logging.getLogger(__name__)

# Of synthetic sound, however few frames the model's samples need.
_LEAST_FRAMES = 64


@dataclass(frozen=True)
class Hearing:
    metadata: Metadata
    inferences: list[Inference]
    # The features of the first inferences. The model is judged on these before any others.
    samples: list[Sample]
    # For each of the user's clips, its inferences. Empty for synthetic sound.
    clips: list[range]
    mismatches: list[Mismatch]
    note: str

    def added_to(
        self, validation: Validation, verdict: Verdict, labels: Labels | None
    ) -> Validation:
        """`NAME_push_audio` must give what `NAME_run` gave on the same features."""
        exact, is_whole = Tolerance(relative=0, absolute=0), not verdict.expected.skipped
        pairs = zip(self.inferences[: len(self.samples) * is_whole], verdict.results, strict=False)
        mismatches = self.mismatches + [
            Mismatch(number, f"{port.name} from push_audio", difference)
            for number, (inference, results) in enumerate(pairs)
            for port, *sides in zip(self.metadata.outputs, inference.outputs, results, strict=True)
            if (difference := compare(sides[0], sides[1], exact)).wrong_elements
        ]
        own = frontend_of(self.metadata).functions
        if labels and self.clips and is_whole:
            validation = replace(validation, accuracy=self._accuracy(verdict, labels))
        return replace(
            validation,
            samples=max([validation.samples, *(item.sample + 1 for item in mismatches)]),
            largest_error=max(
                [validation.largest_error, *(x.difference.error for x in mismatches)]
            ),
            mismatches=(*mismatches, *validation.mismatches),
            notes=(self.note, *validation.notes),
            layers=tuple(layer for layer in validation.layers if layer.function not in own),
        )

    def _accuracy(self, verdict: Verdict, labels: Labels) -> Accuracy:
        def for_clips(results: list[Sample]) -> list[Sample]:
            parts = (results[clip.start : clip.stop] for clip in self.clips)
            return [part[strongest(part, frontend_of(self.metadata))] for part in parts]

        return labels.accuracy(for_clips(verdict.results), for_clips(verdict.expected.outputs))


def hear(
    referee: Referee,
    firmware: Firmware,
    settings: Settings,
    given: list[Sample],
    count: int,
    seed: int,
) -> Hearing:
    """Plays the clips that are `given`, or else synthetic sound that yields `count` samples."""
    metadata = firmware.project.metadata
    frontend, port = frontend_of(metadata), metadata.inputs[0]
    clips = [padded(sample[0], frontend) for sample in given if is_sound(sample)]
    if 0 < len(clips) < len(given):
        raise InputError(f"{settings.choices.data} mixes sound with other data.", "Give one kind.")
    needed = frontend.first_samples + max(count - 1, 0) * frontend.stride_samples
    streams = clips or [varied_sound(max(needed, _LEAST_FRAMES * frontend.hop_samples), seed)]
    # A reference carries state through all of its samples.
    streams = [np.concatenate(streams)] if metadata.model_has_state else streams
    references, note = _references(referee, settings, metadata, streams)
    inferences: list[Inference] = []
    mismatches, ends = [], [0]
    playing = f"Playing sound on {firmware.project.board.name}"
    with open_session(firmware, settings) as session, working_on(playing) as update:
        for number, (stream, expected) in enumerate(zip(streams, references, strict=True)):
            update(f"{playing}: clip {number + 1} of {len(streams)}")
            session.reset()
            heard = push_sound(session, metadata, stream, expected.inputs if expected else ())
            _check_count(len(heard), _inferences_in(len(stream), metadata))
            for at, item in enumerate(heard):
                difference = expected and expected.difference(at, item.features, port)
                if difference and difference.wrong_elements:
                    mismatches.append(Mismatch(len(inferences) + at, "features", difference))
            inferences += heard
            ends.append(len(inferences))
    if len(streams) < len(clips):
        ends = [0, *(_inferences_in(end, metadata) for end in np.cumsum(list(map(len, clips))))]
    if expected := references[0]:
        note = (
            f"The features of {frontend.name} agree with {expected.reference}, "
            f"{expected.tolerance}, in {len(inferences) - len(mismatches):,} of "
            f"{len(inferences):,} inferences{'' if clips else ' on synthetic sound'}."
        )
    samples = [[item.features] for item in (inferences if clips else inferences[:count])]
    # A clip in which no inference ends, since they are far apart, has the one before it.
    spans = [range(min(start, stop - 1), stop) for start, stop in pairwise(ends)]
    return Hearing(metadata, inferences, samples, spans if clips else [], mismatches, note)


def _references(
    referee: Referee, settings: Settings, metadata: Metadata, streams: list[np.ndarray]
) -> tuple[list[ExpectedFeatures | None], str]:
    """Or else None for each stream, and why."""
    assert settings.options.frontend is not None
    about = parameters_of(settings.options.frontend), frontend_of(metadata), metadata.inputs[0]
    try:
        with working_on("Running the front end's reference"):
            return [expected_features(referee, *about, stream) for stream in streams], ""
    except RefusedError as reason:
        _log.warning(note := f"The features are NOT checked. Their reference cannot run: {reason}.")
        return [None] * len(streams), note


def _inferences_in(samples: int, metadata: Metadata) -> int:
    frontend = frontend_of(metadata)
    return int(samples - frontend.first_samples) // frontend.stride_samples + 1


def _check_count(actual: int, expected: int) -> None:
    if actual != expected:
        raise CheckError(f"The board ran {actual:,} inferences on sound that needs {expected:,}.")
