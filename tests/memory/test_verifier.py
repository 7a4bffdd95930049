"""The verifier rejects each way in which a plan can be wrong."""

from dataclasses import replace

import pytest

from kit.programs import Sketch, plan, residual_network
from microdeploy.memory.plan import Chain, Move, Rows
from microdeploy.memory.verifier import PlanError, verify


def placed(planned, name, offset, pool="arena"):
    """The plan with one buffer elsewhere, in an arena that has room to spare."""
    moved = replace(planned.placements[name], pool=pool, offset=offset)
    pool_bytes = planned.pool_bytes | {"arena": 10000}
    return replace(planned, placements=planned.placements | {name: moved}, pool_bytes=pool_bytes)


def spread_out(program, **options):
    """A sound plan in which each working buffer has a thousand bytes of its own."""
    planned = plan(program, optimize="flash", **options)
    for index, (name, placement) in enumerate(sorted(planned.placements.items())):
        if placement.pool == "arena":
            planned = placed(planned, name, 1000 * index)
    verify(program, planned)
    return planned


def at(planned, operand):
    return planned.placements[operand.storage].offset


def test_a_tensor_overwritten_before_its_last_read():
    net = Sketch()
    x = net.input(100)
    y = net.opaque(100, x)
    z = net.opaque(100, y)
    program = net.program(net.opaque(4, x, z))
    planned = spread_out(program)
    verify(program, placed(planned, z.storage, at(planned, x) + 100))
    with pytest.raises(PlanError, match="call2 reads bytes that were overwritten"):
        verify(program, placed(planned, z.storage, at(planned, x) + 99))


@pytest.mark.parametrize(("lead", "closest"), [(40, 40), (0, 0), (None, 100)])
def test_an_output_one_byte_too_close_to_its_input(lead, closest):
    net = Sketch()
    x = net.opaque(100, net.input(4))
    y = net.opaque(100, x, leads=(lead,))
    program = net.program(y)
    planned = spread_out(program)
    verify(program, placed(planned, y.storage, at(planned, x) - closest))
    with pytest.raises(PlanError, match="call1 overwrites its input"):
        verify(program, placed(planned, y.storage, at(planned, x) - closest + 1))


def test_scratch_and_bounds():
    net = Sketch()
    x = net.input(100)
    y = net.opaque(100, x, scratch_bytes=64)
    program = net.program(net.opaque(100, y, scratch_bytes=64), x)
    planned = spread_out(program)
    for name, offset, problem in [
        ("call0.scratch", at(planned, y) - 60, "scratch of call0 shares bytes"),
        ("call1.scratch", at(planned, x), "the output 't0' reads bytes"),
        ("call0.scratch", 9002, "not aligned"),
        (y.storage, 9901, "outside the pool"),
    ]:
        with pytest.raises(PlanError, match=problem):
            verify(program, placed(planned, name, offset))


def test_calls_out_of_order_or_missing():
    net = Sketch()
    program = net.program(net.opaque(8, net.opaque(8, net.input(8))))
    planned = spread_out(program)
    for schedule in (planned.schedule[::-1], planned.schedule[:1], planned.schedule[1:]):
        with pytest.raises(PlanError, match="never written"):
            verify(program, replace(planned, schedule=schedule))


def test_a_value_that_the_next_turn_of_a_loop_needs():
    net = Sketch()
    x = net.input(100)
    carried = net.opaque(100, x)
    net.control("loop")
    net.control("exit_unless", net.opaque(1, carried))
    late = net.opaque(100, net.opaque(100, x, carried))
    net.opaque(None, late, into=carried)
    net.control("end")
    program = net.program(carried)
    planned = spread_out(program)
    with pytest.raises(PlanError, match="call4 reads"):
        verify(program, placed(planned, late.storage, at(planned, x)))


@pytest.mark.parametrize("side", [0, 1])
def test_a_fault_in_either_branch(side):
    net = Sketch()
    x, result, inner = net.input(100), net.tensor(100), []
    for kind, condition in (("if", net.input(1)), ("else", None)):
        net.control(kind, condition)
        inner.append(net.opaque(100, net.opaque(4, x)))
        net.opaque(None, inner[-1], into=result)
    net.control("end")
    program = net.program(result, x)
    planned = spread_out(program)
    with pytest.raises(PlanError, match="the output 't0'"):
        verify(program, placed(planned, inner[side].storage, at(planned, x)))


def test_state_in_working_memory():
    net = Sketch()
    state = net.tensor(16, is_state=True)
    program = net.program(net.opaque(16, state, net.input(4)))
    with pytest.raises(PlanError, match="call0 reads"):
        verify(program, placed(spread_out(program), state.storage, 9000))


def test_a_separate_input_that_does_not_survive():
    net = Sketch()
    x = net.input(16)
    y = net.opaque(16, net.opaque(16, x))
    program = net.program(net.opaque(16, y))
    planned = placed(spread_out(program, separate_io=True), y.storage, 0, "io")
    with pytest.raises(PlanError, match="separate input"):
        verify(program, planned, keeps_inputs=True)


def test_any_action_of_a_chain_dropped_or_shifted():
    net = Sketch()
    x = net.conv(net.input((1, 8, 6, 1)), 32)
    program = net.program(net.global_pool(net.add(x, net.conv(x, 32))))
    planned = plan(program, max_ram=0)
    (chain,) = planned.schedule
    assert {type(action) for action in chain.actions} == {Rows, Move}
    for index, action in enumerate(chain.actions):
        if isinstance(action, Move):
            shifted = replace(action, source_offset=action.source_offset - 1)
        else:
            shifted = replace(action, offsets=(action.offsets[0] + 1, *action.offsets[1:]))
        for replacement in ((), (shifted,)):
            actions = (*chain.actions[:index], *replacement, *chain.actions[index + 1 :])
            with pytest.raises(PlanError):
                verify(program, replace(planned, schedule=(Chain(chain.calls, actions),)))


def test_the_smallest_plan_has_no_byte_to_spare():
    program = residual_network(2)
    planned = plan(program, max_ram=0)
    with pytest.raises(PlanError, match="outside the pool"):
        verify(program, replace(planned, pool_bytes={"arena": planned.ram_bytes - 4}))
