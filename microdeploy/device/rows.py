"""The host's side of `templates/apps/rows.c.j2`, which takes a streamed input."""

import struct
from collections.abc import Iterator

import numpy as np

from microdeploy.metadata import StreamedInput


def row_messages(stream: StreamedInput, sample: np.ndarray) -> Iterator[bytes]:
    """Each is the first row's number, the count of rows, and their bytes."""
    data = (np.moveaxis(sample, 1, -1) if stream.channels_first else sample).tobytes()
    for first in range(0, stream.rows, stream.rows_per_message):
        count = min(stream.rows_per_message, stream.rows - first)
        rows = data[first * stream.row_bytes : (first + count) * stream.row_bytes]
        yield struct.pack("<ii", first, count) + rows
