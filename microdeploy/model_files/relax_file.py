"""A caller's Relax module as bytes, so that it takes the same way as a model file.

The bytes live for one call only: TVM's own format changes from release to release.
"""

import sys
from typing import Any

from microdeploy.errors import InputError
from microdeploy.model_files.reading import RELAX_MAGIC


def is_module(model: object) -> bool:
    """Whoever has a module has imported TVM already."""
    return "tvm" in sys.modules and isinstance(model, sys.modules["tvm"].IRModule)


def module_bytes(module: Any) -> bytes:
    import tvm

    return RELAX_MAGIC + str(tvm.ir.save_json(module)).encode()


def load_module(data: bytes) -> Any:
    import tvm
    import tvm.relax

    return tvm.ir.load_json(data.removeprefix(RELAX_MAGIC).decode())


def entry_name(module: Any) -> str:
    """`main`, or else the only public Relax function."""
    from tvm import relax

    graphs = {
        name.name_hint: function
        for name, function in module.functions_items()
        if isinstance(function, relax.Function)
    }
    public = sorted(name for name, function in graphs.items() if "global_symbol" in function.attrs)
    candidates = ["main"] if "main" in graphs else public or sorted(graphs)
    if len(candidates) != 1:
        raise InputError(
            f"it has no function `main`, and {len(candidates)} others to choose from.",
            "Name the model's Relax function `main`.",
        )
    return candidates[0]


def with_weights(module: Any) -> Any:
    """A copy in which the entry function takes the inputs alone, as TVM's frontends count them."""
    name = entry_name(module)
    function = module[name]
    weights = list(function.params)[int(function.attrs.get("num_input", len(function.params))) :]
    values = list(function.attrs.get("params", ()))
    if len(values) != len(weights):
        raise InputError(
            f"these weights have no value: {', '.join(weight.name for weight in weights)}.",
            f'Bind them first: relax.transform.BindParams("{name}", weights)(module).',
        )
    module = module.clone()
    if weights:
        function = function.without_attr("params")
        module[name] = function.bind_params(dict(zip(weights, values, strict=True)))
    return module
