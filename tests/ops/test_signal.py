"""TFLite Micro's signal operators, bit for bit, over more runs than any of them remembers."""

from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from kit import signal_networks as ops
from kit.checks import public_model, require_board, validated
from kit.networks import Network
from kit.rig import SANITIZED, Build, Case, run_cases
from microdeploy.compiler import compile_model
from microdeploy.cpus import find_cpu
from microdeploy.options import CompileOptions
from microdeploy.validate.references import RUNTIMES, Job, Referee

RUNS = 12
HOST = Build("generic", "gcc", f"-O0 {SANITIZED}")
M0, M4, M55 = (Build(f"cortex-{core}", "gcc", "-O1") for core in ("m0", "m4", "m55"))


@pytest.fixture(scope="module")
def referee():
    with Referee() as child:
        yield child


class Signals(Network):
    def __init__(self):
        super().__init__()
        self.samples = []

    def fed(self, values, dtype):
        self.samples.append(np.asarray(values, dtype))
        return self.input(self.samples[-1].shape[1:], dtype)

    def sound(self, *shape, dtype="int16"):
        """Noise at every loudness, silence, and full-scale square waves, which overflow."""
        noise = self.random.uniform(-1, 1, (RUNS, *shape))
        if dtype == "float32":
            return self.fed(noise, dtype)
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        runs = [x * high / 4**at for at, x in enumerate(noise[:6])]
        runs += [np.where(noise[6] < 0, low, high), 0 * noise[7], np.full(shape, low)]
        times = np.broadcast_to(np.arange(shape[-1]), shape)
        runs += [np.where(times // width % 2, low, high) for width in (1, 3, 8)]
        return self.fed(runs, dtype)

    def levels(self, count, dtype="uint32"):
        """Of every order of magnitude."""
        size, limits = (RUNS, count), np.iinfo(dtype)
        whole = self.random.integers(0, limits.max, size, dtype, endpoint=True)
        values = whole >> self.random.integers(0, limits.bits, size, dtype)
        values[1, :4] = 0, 1, 2, limits.max
        return self.fed(values, dtype)

    def table(self, count, low=-32768):
        return self.constant(np.int16(self.random.integers(low, 32768, count)))


def transforms(net, dtype, lengths):
    for length in lengths:
        yield ops.rfft(net, net.sound(length, dtype=dtype), length)
        yield ops.irfft(net, net.sound(length + 2, dtype=dtype))
    yield ops.rfft(net, net.sound(2, 27, dtype=dtype), 64)
    yield ops.irfft(net, net.sound(1, 3, 2, 34, dtype=dtype))


def frames(net):
    for size, shift in ((37, 12), (64, 15), (3, 0)):
        yield ops.window(net, net.sound(2, size), net.table(size), shift)
    yield ops.window(net, net.sound(24), net.sound(24), 31)
    for size in (1, 7, 48, 101):
        yield from ops.auto_scale(net, net.sound(size))
    # The running peak wraps at the lowest sample, so the order of the samples matters.
    lowest = net.random.choice([-32768, -900, -5, 0, 3, 70], (RUNS, 4))
    yield from ops.auto_scale(net, net.fed(lowest, "int16"))
    yield ops.energy(net, net.sound(66), 0, 33)
    yield ops.energy(net, net.sound(66), 5, 20)
    yield ops.rfft(net, net.sound(480), 512)
    yield ops.rfft(net, net.sound(100), 256)


def channels(net):
    for span in ((0, 4096), (30000, 32767), (-32768, 32767)):
        yield ops.filter_bank(net, net.levels(40), 9, span)
    bits = net.fed([0] * 8 + [1, 5, 14, 31], "int32")
    yield ops.square_root(net, net.levels(300, "uint64"), bits)
    # Around squares, and around the midpoints between them.
    roots = net.random.integers(0, 2**32, (RUNS, 60), "uint64") >> np.uint64(range(60)) % 32
    roots[0, :4] = 2**16 - 1, 2**16, 2**32 - 1, 2**31
    near = [roots**2 + offset for offset in (0, roots, roots + 1, 2 * roots)]
    yield ops.square_root(net, net.fed(np.hstack(near), "uint64"), net.constant(np.int32(0)))
    yield from ops.subtract_noise(net, net.levels(21))
    yield from ops.subtract_noise(net, net.levels(8), clamping=True, smoothing_bits=0)
    yield from ops.subtract_noise(net, net.levels(8), smoothing=2**31 - 1, clamping=True)
    for low, shift in ((0, 6), (-32768, 14), (0, 40)):
        yield ops.pcan(net, net.levels(100), net.levels(100), net.table(125, low), shift)
    for bits, scale in ((3, 64), (0, 1600), (0, 2**31 - 1), (31, 1)):
        yield ops.log(net, net.levels(300), bits, scale)


def streams(net):
    for shape, length in (((6,), 0), ((6,), 2), ((2, 3), 11)):
        yield ops.delay(net, net.sound(*shape), length)
    for (shape, size), prefill in product((((4,), 11), ((2, 8), 16), ((8,), 4)), (False, True)):
        yield from ops.framer(net, net.sound(*shape), size, 4, prefill)
    yield from ops.framer(net, net.sound(10), 3, 5, False)
    for sizes in ((0, 0, 1), (2, 0, 1), (0, 2, 1), (1, 2, 2), (1, 1, 3)):
        yield from ops.stacker(net, net.sound(5), *sizes)
    for (shape, step), dtype in product(
        (((1, 12), 4), ((2, 3, 7), 2), ((2, 5), 5)), ("int16", "float32")
    ):
        yield ops.overlap_add(net, net.sound(*shape, dtype=dtype), step)


# Each radix as the first stage and as a later one, and a stage of one butterfly.
INT16 = partial(transforms, dtype="int16", lengths=(4, 8, 50, 80, 180, 512))
INT32 = partial(transforms, dtype="int32", lengths=(6, 120))
FLOAT32 = partial(transforms, dtype="float32", lengths=(6, 400))
CASES = {
    "host": (HOST, (INT16, INT32, FLOAT32, frames, channels, streams)),
    "cortex-m0": (M0, (channels,)),
    "cortex-m4": (M4, (INT16, frames)),
    "cortex-m55": (M55, (INT16, frames)),
}


def assert_bit_equal(builders, build, referee):
    require_board(build.board_name)
    cases, faults = [], []
    for number, builder in enumerate(builders):
        outputs = list(builder(net := Signals()))
        path = net.save(Path(f"net{number}.tflite").resolve(), *outputs)
        samples = [[x[run, ...] for x in net.samples] for run in range(RUNS)]
        expected = referee.ask(RUNTIMES["tflite"][0], Job(path, samples, len(outputs)))
        options = CompileOptions(path.stem, find_cpu(build.cpu))
        cases.append(Case(options, compile_model(path, options), samples, expected))
    for case, run in zip(cases, run_cases(cases, build, "."), strict=True):
        assert not run.complaints, "\n".join(run.complaints)
        for sample, pair in enumerate(zip(run.results, case.expected.outputs, strict=True)):
            for output, (mine, theirs) in enumerate(zip(*pair, strict=True)):
                if not np.array_equal(mine, theirs):
                    faults.append(f"{case.name}, output {output}, sample {sample}")
    assert not faults, "\n".join(faults[:40])


@pytest.mark.parametrize("name", CASES)
def test_every_bit_equals_tflite_micro(name, referee):
    build, builders = CASES[name]
    assert_bit_equal(builders, build, referee)


def test_the_preprocessor_of_micro_speech_validates():
    verdict, _ = validated(public_model("unsupported/audio_preprocessor_int8.tflite"))
    assert verdict["passed"] and "TFLite Micro" in verdict["reference"]
