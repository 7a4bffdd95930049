"""One module for each family of operators. Importing it registers its converters."""

from microdeploy.frontend.onnx.operators import (  # noqa: F401
    arithmetic,
    control_flow,
    convolution,
    indexing,
    machine_learning,
    pooling,
    quantization,
    recurrent,
    reductions,
    reshaping,
    resizing,
)
