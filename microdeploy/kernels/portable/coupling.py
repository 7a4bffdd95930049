"""An SVM's probabilities."""

from microdeploy.cpus import Cpu
from microdeploy.kernels.portable.cores import core_of
from microdeploy.ops.coupling import Coupling
from microdeploy.program import Candidate, Scope

# Estimated: the multiplications for each two classes, over the few sweeps that it takes.
_PRODUCTS = 20


def variants(layer: Coupling, cpu: Cpu) -> list[Candidate]:
    def render(scope: Scope) -> str:
        return scope.render("kernels/portable/coupling.c.j2", layer=layer)

    products = _PRODUCTS * layer.input_shape[0] * layer.classes**2
    kernel = Candidate(
        "coupling",
        render,
        cycles=round(products * (4 + core_of(cpu).float_multiply_add(cpu))),
        scratch_bytes=4 * layer.classes * (layer.classes + 1),
        code_bytes={None: 500},
        uses_float=True,
    )
    return [kernel]
