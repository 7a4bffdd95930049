"""The graphs of a front end that feeds one model's input."""

from dataclasses import dataclass

from microdeploy.audio import mel, micro
from microdeploy.audio_parameters import MelFrontend, Parameters
from microdeploy.program import Port


@dataclass(frozen=True)
class Graphs:
    """Each is the content of a TFLite file."""

    # From a window of samples to a row of the history. It runs once for each new frame.
    frame: bytes
    # From all rows, in any order, to their frames. None where the rows are frames already.
    history: bytes | None
    # How many samples from before the window `frame` takes too.
    context_samples: int


def graphs_for(parameters: Parameters, port: Port, for_reference: bool = False) -> Graphs:
    if not isinstance(parameters, MelFrontend):
        return Graphs(micro.frame_graph(parameters, port, for_reference), None, 0)
    frame = mel.frame_graph(parameters, port, for_reference)
    history = mel.normalizing_graph(parameters, port) if parameters.normalize == "peak" else None
    return Graphs(frame, history, mel.context_samples(parameters))
