"""PyTorch, running an exported program as it was saved."""

import re
from typing import Any

import numpy as np
import torch

from microdeploy.model_files.torch_file import graph_arguments, load_program, user_outputs
from microdeploy.validate.comparison import Tolerance
from microdeploy.validate.references.runtime import Expected, Job

# The device may transpose after later arithmetic.
_NEVER_HELD = re.compile(r"\.(permute|transpose|t|mT|numpy_T|movedim|swap\w+|\w+shuffle|einsum)\.")


def run(job: Job) -> Expected:
    program = load_program(job.model, job.model.read_bytes())
    operators = [node for node in program.graph_module.graph.nodes if node.op == "call_function"]
    outputs, intermediates = [], []
    for number, (sample, is_inspected) in enumerate(job.runs()):
        given = job.given[number] if job.given else {}
        interpreter = _Keeper(
            program.graph_module, {operators[at]: x for (at, _), x in given.items()}
        )
        with torch.no_grad():
            result = interpreter.run(*graph_arguments(program, sample), enable_io_processing=False)
        outputs.append([item.numpy() for item in user_outputs(program, result)])
        held = (
            (at, interpreter.kept.get(node)) for at, node in enumerate(operators * is_inspected)
        )
        intermediates.append({at: [array] for at, array in held if array is not None})
    name = f"PyTorch {torch.__version__}"
    return Expected(name, Tolerance(), outputs, intermediates, channels_first=True)


class _Keeper(torch.fx.Interpreter):
    """Copies each result at once, since a later operator may work in place."""

    def __init__(self, module: Any, given: dict[Any, np.ndarray]) -> None:
        super().__init__(module)
        self._given = given
        self.kept: dict[Any, np.ndarray] = {}

    def run_node(self, node: Any) -> Any:
        result = super().run_node(node)
        is_held = node.op == "call_function" and not _NEVER_HELD.search(str(node.target))
        if is_held and isinstance(result, torch.Tensor):
            self.kept[node] = result.numpy(force=True).copy()
        if node in self._given:
            return torch.empty_like(result).copy_(torch.from_numpy(self._given[node]))
        return result
