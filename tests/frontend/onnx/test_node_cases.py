"""A fixed sample of ONNX's own node tests. `benchmarks/onnx_node_tests.py` runs them all."""

import zlib

from kit.onnx_node_cases import eligible_cases, run_case


def test_a_sample_passes_or_is_refused(tmp_path):
    every = eligible_cases()
    classical = [case for case in every if "ai_onnx_ml" in case.name]
    cases = [case for case in every if zlib.crc32(case.name.encode()) % 25 == 0] + classical
    outcomes = {case.name: run_case(case, tmp_path) for case in cases}
    assert not {name: why for name, (outcome, why) in outcomes.items() if outcome == "wrong"}
    assert sum(outcome == "pass" for outcome, _ in outcomes.values()) >= 0.8 * len(cases) > 30
    assert {outcomes[case.name][0] for case in classical} == {"pass"}
