"""PyTorch, running an exported program as it was saved."""

import torch

from microdeploy.model_files.torch_file import graph_arguments, load_program, user_outputs
from microdeploy.validate.comparison import Tolerance
from microdeploy.validate.references.runtime import Expected, Job


def run(job: Job) -> Expected:
    program = load_program(job.model, job.model.read_bytes())
    with torch.no_grad():
        results = [program.graph_module(*graph_arguments(program, s)) for s in job.samples]
    outputs = [[item.numpy() for item in user_outputs(program, result)] for result in results]
    return Expected(f"PyTorch {torch.__version__}", Tolerance(), outputs)
