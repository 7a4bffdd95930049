"""A cable between real firmware and a serial port, which can be made to misbehave."""

import os
import random
import select
import termios
import threading
import time
import tty
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from microdeploy.device.emulator import emulate, emulator_command
from microdeploy.project.boards import find_board


def firmware_command(board, image):
    return emulator_command(find_board(board), Path(image))


class Relay:
    """`path` is a link to the port, as udev makes them. `to_device` and `to_host` edit bytes."""

    def __init__(self, command, path):
        self.command, self.path = command, Path(path)
        self.to_device = self.to_host = lambda data: data
        self.lock = threading.RLock()
        self._device = ExitStack()
        self._ends = ()
        self._is_done = False

    def restart(self):
        with self.lock:
            self._device.close()
            self._firmware = self._device.enter_context(emulate(self.command)).port
            self._firmware.timeout = 0

    def plug(self):
        with self.lock:
            self._ends = os.openpty()
            tty.setraw(self._ends[1])
            self.path.symlink_to(os.ttyname(self._ends[1]))

    def unplug(self):
        with self.lock:
            for end in self._ends:
                os.close(end)
            self._ends = ()
            self.path.unlink(missing_ok=True)

    def say(self, data):
        os.write(self._ends[0], data)

    def is_at(self, baud):
        return termios.tcgetattr(self._ends[1])[4] == getattr(termios, f"B{baud}")

    def _pump(self):
        while not self._is_done:
            with suppress(OSError, ValueError):
                select.select([self._firmware, *self._ends[:1]], [], [], 0.02)
            with self.lock:
                if self._ends and select.select(self._ends[:1], [], [], 0)[0]:
                    data = self.to_device(os.read(self._ends[0], 4096))
                    self._firmware.write(data)
                data = self._firmware.read(4096)
                data = data and self._ends and self.to_host(data)
                if data and self._ends:
                    self.say(data)


@contextmanager
def relay(command, path="port", plugged=True):
    cable = Relay(command, Path(path).absolute())
    cable.restart()
    if plugged:
        cable.plug()
    thread = threading.Thread(target=cable._pump)
    thread.start()
    try:
        yield cable
    finally:
        cable._is_done = True
        thread.join()
        cable.unplug()
        cable._device.close()


class Noise:
    """Changes, drops or repeats one byte in `period`, at random."""

    def __init__(self, period, kinds=("change",), seed=0):
        self.period, self.kinds, self.random, self.faults = period, kinds, random.Random(seed), 0

    def __call__(self, data):
        result = bytearray()
        for byte in data:
            kind = None if self.random.randrange(self.period) else self.random.choice(self.kinds)
            self.faults += kind is not None
            changed = [byte ^ self.random.randrange(1, 256)]
            result += bytes(
                {None: [byte], "change": changed, "drop": [], "repeat": [byte] * 2}[kind]
            )
        return bytes(result)


class SmallBuffer:
    """Holds `size` bytes, drains `rate` a second, and loses what does not fit."""

    def __init__(self, size, rate):
        self.size, self.rate, self.held, self.last, self.lost = size, rate, 0, 0, 0

    def __call__(self, data):
        now = time.monotonic()
        self.held, self.last = max(self.held - (now - self.last) * self.rate, 0), now
        kept = data[: int(self.size - self.held)]
        self.held += len(kept)
        self.lost += len(data) - len(kept)
        return kept
