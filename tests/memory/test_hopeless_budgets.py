"""Budgets below what a model's inputs, outputs, state or weights take are refused for that."""

import re
from pathlib import Path

import numpy as np
import pytest

from kit.checks import compiled, microdeploy
from kit.networks import Network
from kit.recurrent import svdf
from microdeploy.memory import planner


def shrinking(net):
    return [net.pool(net.conv(net.image((1, 40, 50, 3)), 4), "MAX", 10)]


def growing(net):
    return [net.conv(net.image((1, 10, 10, 1)), 30)]


def two_inputs(net):
    return [net.pool(net.add(net.image((1, 20, 20, 2)), net.image((1, 20, 20, 2))), "MAX", 20)]


def stateful(net):
    return [svdf(net, net.image((1, 40)), 4, rank=2, memory=50)]


def model_of(build):
    net = Network()
    return net.save(Path("net.tflite"), *build(net))


@pytest.mark.parametrize(
    ("build", "options", "cause"),
    [
        (shrinking, "--max-ram 5999", "its input alone needs 6,000 bytes of RAM"),
        (growing, "--max-ram 2000", "its output alone needs 3,000 bytes of RAM"),
        (growing, "--max-ram 3050 --separate-io", "its input and output alone need 3,100 bytes"),
        (two_inputs, "--max-ram 1000", "its inputs alone need 1,600 bytes"),
        (stateful, "--max-ram 500", "its state alone needs 800 bytes"),
        (stateful, "--max-ram 820", "its state and input alone need 840 bytes"),
        (shrinking, "--max-ram 1k --pool a=2k --pool b", "its input alone needs 6,000 bytes"),
        (shrinking, "--pool a=1k --pool b=2k", "its input alone needs 6,000 bytes"),
        (shrinking, "--pool a=4k --pool b=4k", "alone needs 6,000 bytes of one pool"),
        (growing, "--max-flash 200", "its weights and other constants alone need"),
    ],
)
def test_the_cause_is_named_without_a_search(build, options, cause, monkeypatch):
    monkeypatch.delattr(planner, "Search")
    message = microdeploy("compile", model_of(build), *options.split(), status=1).stderr
    assert cause in message and "layer" not in message


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--board", "qemu_cortex_m0"), "its input alone needs 30,000 bytes"),
        (("--board", "mps2_an386", "--max-flash", 100), "constants alone need"),
    ],
)
def test_nothing_is_built_first(options, cause, monkeypatch):
    monkeypatch.delattr(planner, "Search")
    model = model_of(lambda net: [net.conv(net.image((1, 100, 100, 3)), 8)])
    assert cause in microdeploy("build", model, *options, status=1).stderr
    assert not list(Path().rglob("*.o"))


@pytest.mark.parametrize("budget", [0, 6000])
def test_any_other_refusal_gives_the_least(budget):
    model = model_of(shrinking)
    message = microdeploy("compile", model, "--max-ram", budget, status=1).stderr
    least = int(re.search(r"at least ([\d,]+)", message)[1].replace(",", ""))
    assert compiled(model, "--max-ram", least)["memory"]["ram_bytes"] == least


def test_an_output_inside_another_counts_once():
    def with_a_slice(net):
        y = net.reshape(*growing(net), (3000,))
        bounds = (net.constant(np.int32([number])) for number in (0, 2900))
        return [y, net.operator("SLICE", [y, *bounds], net.like(y, (2900,)))]

    assert compiled(model_of(with_a_slice), "--max-ram", 4000)["memory"]["ram_bytes"] <= 4000
