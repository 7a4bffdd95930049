"""How the compiler's time and memory grow with layers, with weights and with tensors.

    python -m benchmarks.scaling [--cpu cortex-m4] [--optimize speed] [CASE...]

Each compile runs in a fork of a process that has compiled before, so the figures leave out the
start of Python and TVM. They are CPU seconds, and the growth of the peak resident memory.
"""

import argparse
import io
import multiprocessing
import resource
import tempfile
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

from kit.memory_cases import long_signal
from kit.networks import Network
from kit.onnx_networks import OnnxGraph
from microdeploy import cli


def residual_layers(path: Path, count: int) -> Path:
    net = Network()
    x = net.image((1, 8, 8, 8))
    for _ in range(count // 4):
        y = net.conv(net.depthwise(net.conv(x, 16, 1, activation="RELU")), 8, 1)
        x = net.add(x, y)
    return net.save(path, x)


def float_layers(path: Path, count: int) -> Path:
    """Half of them are lowered by TVM."""
    net = Network()
    x = net.image((1, 8), "float32")
    for _ in range(count // 2):
        x = net.dense(x, 8)
        x = net.operator("TANH", [x], net.like(x))
    return net.save(path, x)


def elementwise_layers(path: Path, count: int) -> Path:
    """TVM fuses them, and each result is read twice."""
    net = Network()
    x = net.image((1, 8), "float32")
    for _ in range(count // 2):
        x = net.add(x, net.operator("TANH", [x], net.like(x)))
    return net.save(path, x)


def parallel_layers(path: Path, count: int) -> Path:
    """In the file's order, half of all tensors are alive at once."""
    net = Network()
    x = net.image((1, 4, 4, 4))
    total, *branches = [net.conv(x, 4, 1) for _ in range(count // 2)]
    for branch in branches:
        total = net.add(total, branch)
    return net.save(path, total)


def onnx_layers(path: Path, count: int) -> Path:
    g = OnnxGraph()
    x = g.input(1, 4, 6, 6)
    for _ in range(count // 4):
        x = g.Add(x, g.Sigmoid(g.Relu(g.conv(x, 4, 4, 3, 3, pads=[1] * 4))))
    return g.save(path, x)


def weights(dtype: str) -> Callable[[Path, int], Path]:
    def build(path: Path, kilobytes: int) -> Path:
        """Half in a convolution and half in a dense layer."""
        net, count = Network(), kilobytes * 500 // (4 if dtype == "float32" else 1)
        x = net.conv(net.image((1, 4, 4, 64), dtype), count // (9 * 64))
        return net.save(path, net.dense(net.pool(x, "AVERAGE", 4), 9 * 64))

    return build


CASES = {
    "int8-layers": (residual_layers, 100, 1000),
    "float-layers": (float_layers, 100, 1000),
    "elementwise-layers": (elementwise_layers, 100, 1000),
    "parallel-layers": (parallel_layers, 100, 1000),
    "onnx-layers": (onnx_layers, 100, 1000),
    "width": (partial(long_signal, axis=2), 3200, 32000),
    "height": (partial(long_signal, axis=1), 3200, 32000),
    "int8-kB": (weights("int8"), 400, 4000),
    "float-kB": (weights("float32"), 400, 4000),
}


def compile_model(model: Path, flags: list[str]) -> None:
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()) as said:
        status = cli.run(["compile", str(model), "-o", f"{model}.out", *flags])
    assert status == 0, said.getvalue()


def measure(connection: Connection, model: Path, flags: list[str]) -> None:
    # A fork's peak counts only the pages that it has touched, so first it touches what is shared.
    compile_model(model.with_name("warm-up"), flags)
    before = resource.getrusage(resource.RUSAGE_SELF)
    compile_model(model, flags)
    after = resource.getrusage(resource.RUSAGE_SELF)
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    connection.send((seconds, (after.ru_maxrss - before.ru_maxrss) / 1024))


def in_fork(target: Callable[..., object], *arguments: object) -> None:
    process = multiprocessing.get_context("fork").Process(target=target, args=arguments)
    process.start()
    process.join()
    assert process.exitcode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--cpu", default="cortex-m4")
    parser.add_argument("--optimize", default="speed")
    arguments = parser.parse_args()
    flags = ["--cpu", arguments.cpu, "--optimize", arguments.optimize]
    ours, theirs = multiprocessing.Pipe()
    print("| Case | Sizes | Seconds | Ratio | Added MB |\n| --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as scratch:
        compile_model(onnx_layers(Path(scratch, "first"), 4), flags)
        for name in arguments.cases:
            (build, *sizes), results = CASES[name], []
            for size in sizes:
                folder = Path(scratch, f"{name}{size}")
                folder.mkdir()
                in_fork(build, folder / "warm-up", 8)
                in_fork(build, folder / "net", size)
                in_fork(measure, theirs, folder / "net", flags)
                results.append(ours.recv())
            (small, small_memory), (large, large_memory) = results
            print(
                f"| {name} | {sizes[0]:,}, {sizes[1]:,} | {small:.2f}, {large:.2f} | "
                f"{large / small:.1f} | {small_memory:.0f}, {large_memory:.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
