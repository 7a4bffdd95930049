"""A running device, as users see it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from microdeploy.api.results import TensorInfo, tensor_infos
from microdeploy.device.session import Session as Connection
from microdeploy.errors import InputError
from microdeploy.metadata import Metadata
from microdeploy.validate.clips import Heard, Microphone
from microdeploy.validate.samples import Port, split_samples


class Session:
    """A board or an emulator that runs one model. `Deployment.open_session` makes it."""

    def __init__(self, connection: Connection, board: str, metadata: Metadata) -> None:
        self._connection: Connection | None = connection
        self.board = board
        self.metadata: dict[str, Any] = metadata.as_dict()
        self._ports = metadata.inputs
        self._microphone = Microphone(metadata)
        self.inputs: tuple[TensorInfo, ...] = tensor_infos(metadata.inputs)
        self.outputs: tuple[TensorInfo, ...] = tensor_infos(metadata.outputs)

    def run(self, *inputs: ArrayLike | Mapping[str, ArrayLike]) -> list[np.ndarray]:
        """One inference, on an array for each input or on one dictionary of them by name.

        Floats for a quantised input are quantised. Each output has the model's own type.
        """
        pairs = zip(self._in_order(inputs), self._ports, strict=True)
        return self._connected().run([_one_sample(values, port) for values, port in pairs])

    def push_audio(self, samples: ArrayLike) -> list[Heard]:
        """Play any number of int16 samples to `NAME_push_audio`. Returns each inference."""
        return self._microphone.push(self._connected(), samples)

    def reset(self) -> None:
        """Clear the model's state, which otherwise carries from each run to the next."""
        self._connected().reset()
        self._microphone.inferences = 0

    def _connected(self) -> Connection:
        if self._connection is None:
            raise InputError("The session is closed.", "Use it inside its `with` block.")
        return self._connection

    def _in_order(self, inputs: tuple[Any, ...]) -> list[Any]:
        names = [tensor.name for tensor in self.inputs]
        if len(inputs) == 1 and isinstance(inputs[0], Mapping):
            if set(inputs[0]) != set(names):
                raise InputError(f"The model's inputs are {names}, not {list(inputs[0])}.")
            return [inputs[0][name] for name in names]
        if len(inputs) != len(names):
            raise InputError(
                f"The model's inputs are {names}, and `run` was given {len(inputs)}.",
                "Give each array as an argument of its own, or one dictionary of them by name.",
            )
        return list(inputs)


def _one_sample(values: Any, port: Port) -> np.ndarray:
    try:
        array = np.asarray(values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"The input '{port.name}' was given no array: {error}") from error
    samples = split_samples(array, port, "The array")
    if len(samples) > 1:
        raise InputError(
            f"The array holds {len(samples)} samples for the input '{port.name}'.",
            "A session runs one at a time, and `Deployment.run` takes several.",
        )
    return samples[0]
