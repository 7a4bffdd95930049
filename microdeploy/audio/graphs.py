"""The graphs of a front end that feeds one model's input."""

import math
from dataclasses import dataclass

from microdeploy.audio import mel, micro
from microdeploy.audio.graph_writer import GraphWriter
from microdeploy.audio_parameters import MelFrontend, Parameters
from microdeploy.program import Port


@dataclass(frozen=True)
class Graphs:
    """Each is the content of a TFLite file."""

    # From a window of samples to a row of the history. It runs once for each new frame.
    frame: bytes
    # From the history, oldest row first, to the model's input, unless the two are the same.
    history: bytes | None
    # How many samples from before the window `frame` takes too.
    context_samples: int


def graphs_for(
    parameters: Parameters, port: Port, is_transposed: bool, for_reference: bool = False
) -> Graphs:
    frames = math.prod(port.shape) // parameters.features
    if isinstance(parameters, MelFrontend):
        frame = mel.frame_graph(parameters, port, for_reference)
        context = mel.context_samples(parameters)
    else:
        frame, context = micro.frame_graph(parameters, port, for_reference), 0
    if isinstance(parameters, MelFrontend) and parameters.normalize == "peak":
        graph = GraphWriter((frames, parameters.mel_bins + 1), "float32")
        rows = mel.normalized(graph, parameters, port)
    elif is_transposed:
        graph = GraphWriter((frames, parameters.features), port.dtype)
        rows = graph.input
    else:
        return Graphs(frame, None, context)
    return Graphs(frame, graph.file(graph.transposed(rows) if is_transposed else rows), context)
