"""Plans with a streamed input or with steps, and the verifier's view of them."""

from dataclasses import replace

import pytest

from kit.programs import Sketch, plan, residual_network
from microdeploy.memory.plan import Chain, Move, Pause, Rows
from microdeploy.memory.stepping import in_steps
from microdeploy.memory.streaming import is_receiver
from microdeploy.memory.verifier import PlanError, verify


def streamed(program):
    (port, operand), *others = program.inputs
    return replace(program, inputs=((replace(port, row_shape=port.shape[1:]), operand), *others))


def shrinking():
    net = Sketch()
    x = net.conv(net.conv(net.input((1, 64, 64, 3)), 4, stride=2), 4, stride=2)
    return streamed(net.program(net.global_pool(x)))


def with_turns(planned, change):
    """The plan with other actions in its first chain."""
    chain = planned.chains[0]
    changed = replace(chain, actions=tuple(change(list(chain.actions))))
    return replace(planned, schedule=tuple(changed if x is chain else x for x in planned.schedule))


def arrivals(turns):
    return [at for at, x in enumerate(turns) if isinstance(x, Rows) and is_receiver(x.call)]


@pytest.mark.parametrize("optimize", ["speed", "ram", "flash"])
def test_the_frame_is_never_whole(optimize):
    planned = plan(shrinking(), stream_input=True, optimize=optimize)
    assert planned.placements["frame"].bytes < 64 * 64 * 3 / 3
    assert planned.ram_bytes < 64 * 64 * 3


def test_a_budget_below_the_frame_is_met():
    least = plan(shrinking(), stream_input=True, max_ram=0).ram_bytes
    assert plan(shrinking(), stream_input=True, max_ram=least).ram_bytes == least < 1500


def test_a_frame_is_streamed_even_where_the_peak_is_elsewhere():
    net = Sketch()
    x = net.conv(net.input((1, 32, 8, 3)), 4)
    planned = plan(streamed(net.program(net.opaque(50_000, x))), stream_input=True, optimize="ram")
    assert planned.placements["frame"].bytes < 32 * 8 * 3


def test_a_batch_of_rows_never_takes_in_a_whole_short_frame():
    net = Sketch()
    planned = plan(streamed(net.program(net.conv(net.input((1, 8, 8, 1)), 12))), stream_input=True)
    assert planned.placements["frame"].bytes < 64 and planned.peak_call == "call0"


def test_an_input_that_a_loop_reads_arrives_before_the_loop():
    net = Sketch()
    x, flag = net.input((1, 8, 4, 2)), net.input(1)
    total = net.opaque(4, flag)
    net.control("loop")
    net.control("exit_unless", flag)
    net.opaque(4, net.conv(x, 2), total, into=total)
    net.control("end")
    planned = plan(streamed(net.program(total)), stream_input=True, stepwise=True)
    assert [is_receiver(step) for step in planned.program.steps[:3]] == [False, True, False]


def _swap(turns):
    first, second = arrivals(turns)[:2]
    turns[first], turns[second] = turns[second], turns[first]
    return turns


def _late(turns):
    at = arrivals(turns)[-1]
    return [*turns[:at], *turns[at + 1 :], turns[at]]


def _misplace(turns):
    at = arrivals(turns)[-1]
    turns[at] = replace(turns[at], offsets=(0, turns[at].offsets[1] - 4))
    return turns


@pytest.mark.parametrize(
    ("change", "problem"),
    [(_swap, "out of order"), (_late, "never written"), (_misplace, "never written")],
)
def test_the_verifier_follows_the_rows(change, problem):
    program = shrinking()
    with pytest.raises(PlanError, match=problem):
        verify(program, with_turns(plan(program, stream_input=True, optimize="ram"), change))


def test_the_verifier_wants_the_rows_that_nothing_reads():
    net = Sketch()
    program = streamed(net.program(net.conv(net.input((1, 32, 16, 4)), 1, height=1, stride=4)))
    planned = plan(program, stream_input=True, optimize="ram")
    with pytest.raises(PlanError, match="every row"):
        verify(program, with_turns(planned, lambda turns: turns[: arrivals(turns)[-1]]))


@pytest.mark.parametrize("optimize", ["speed", "ram"])
def test_steps_keep_their_bound_and_the_plans_addresses(optimize):
    program = residual_network(4)
    whole = plan(program, optimize=optimize)
    stepped = plan(program, optimize=optimize, stepwise=True, step_cycles=60_000)
    assert stepped.placements == whole.placements
    assert 30_000 < stepped.steps.longest <= 60_000 and not stepped.steps.oversized
    cycles = sum(call.kernel.cycles for call in whole.program.calls)
    assert cycles / 60_000 < stepped.steps.count < cycles / 30_000


def test_a_layer_that_cannot_be_split_is_named():
    net = Sketch()
    program = net.program(net.opaque(8, net.opaque(8, net.input(8), cycles=9000), cycles=10))
    stepped = plan(program, stepwise=True, step_cycles=1000)
    assert list(stepped.steps.oversized) == ["call0"] and stepped.steps.longest > 9000
    assert [type(x).__name__ for x in stepped.schedule] == ["Call", "Pause", "Call"]


def test_pieces_may_trail_their_input_only_by_the_kernels_lead():
    net = Sketch()
    program = net.program(net.conv(net.input((1, 16, 8, 4)), 4))
    stepped = plan(program, stepwise=True, step_cycles=8000)
    (chain,) = stepped.schedule
    assert isinstance(chain, Chain) and Pause() in chain.actions and stepped.ram_bytes < 700
    place = stepped.placements["t1"]
    closer = stepped.placements | {"t1": replace(place, offset=place.offset + 4)}
    with pytest.raises(PlanError, match="overwrites its input"):
        verify(program, replace(stepped, placements=closer))


def test_a_long_row_goes_by_columns_which_the_verifier_counts():
    net = Sketch()
    x = net.conv(net.input((1, 2, 40, 4)), 4)
    kernel = replace(net.steps[0].kernel, columns=40, column_step=3, render_columns=str)
    program = net.program(x).with_kernels({"call0": kernel})
    stepped = plan(program, stepwise=True, step_cycles=5500)
    (chain,) = stepped.schedule
    turns = [turn for turn in chain.actions if isinstance(turn, Rows)]
    assert [turn.columns for turn in turns] == [(0, 12), (12, 12), (24, 12), (36, 4)] * 2
    for wrong in (turns[:-1], turns[1:], [*turns[:3], turns[7], *turns[4:7], turns[3]]):
        with pytest.raises(PlanError, match="parts of a row"):
            verify(program, replace(stepped, schedule=(replace(chain, actions=tuple(wrong)),)))


@pytest.mark.parametrize("distance", [-100, 100])
def test_a_long_move_is_made_in_pieces(distance):
    net = Sketch()
    program = net.program(net.input(5000))
    whole = plan(program)
    place = replace(whole.placements["t0"], offset=100)
    (port, operand), places = program.outputs[0], {"t0": place}
    places["moved"] = replace(place, offset=100 + distance)
    moving = replace(
        whole,
        program=replace(whole.program, outputs=((port, replace(operand, storage="moved")),)),
        schedule=(Move("t0", 0, "moved", 5000, ""),),
        placements=places,
        pool_bytes={"arena": 5200},
    )
    stepped = in_steps(moving, 1000)
    verify(program, stepped)
    assert stepped.steps.longest <= 1000 and stepped.steps.count == 6


def test_the_least_flash_in_steps_works_when_it_is_passed_back():
    options = {"stepwise": True, "step_cycles": 5000, "optimize": "ram"}
    least = plan(residual_network(2), max_flash=0, **options).flash_bytes
    assert plan(residual_network(2), max_flash=least, **options).flash_bytes <= least
