"""TVM's own virtual machine, running a Relax module that LLVM compiled for this computer.

It shares TVM's operator definitions with microdeploy, and nothing after them.
"""

from typing import Any

import numpy as np
import tvm
from tvm import relax

from microdeploy.model_files.relax_file import entry_name, load_module, with_weights
from microdeploy.validate.comparison import Tolerance
from microdeploy.validate.references.runtime import Expected, Job


def run(job: Job) -> Expected:
    module = with_weights(load_module(job.model.read_bytes()))
    name = entry_name(module)
    module[name] = module[name].with_attr("global_symbol", name)
    module = relax.transform.DecomposeOpsForInference()(module)
    function = relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())[name]
    outputs = [_arrays(function(*map(tvm.runtime.tensor, sample))) for sample in job.samples]
    return Expected(
        f"Relax VM of TVM {tvm.__version__}", Tolerance(), outputs, [{} for _ in outputs]
    )


def _arrays(result: Any) -> list[np.ndarray]:
    if hasattr(result, "numpy"):
        return [result.numpy()]
    return [array for item in result for array in _arrays(item)]
