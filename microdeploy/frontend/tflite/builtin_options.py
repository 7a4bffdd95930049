"""An operator's options, as the references see them."""

import re
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from microdeploy.frontend.tflite.tables import each, enum_names, has_fields_from, slot_count

# Any other operator's table is named after it.
_SHARED_TABLES = {
    "Conv3D": "CONV_3D_TRANSPOSE",
    "L2Norm": "L2_NORMALIZATION",
    "Pool2D": "AVERAGE_POOL_2D L2_POOL_2D MAX_POOL_2D",
    "Random": "MULTINOMIAL RANDOM_STANDARD_NORMAL RANDOM_UNIFORM",
    "Reducer": "MEAN REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD SUM",
    "SequenceRNN": "UNIDIRECTIONAL_SEQUENCE_RNN",
}
_TABLE_OF = {kind: table for table, kinds in _SHARED_TABLES.items() for kind in kinds.split()}
# What the converters carry out, or may pass over since it repeats the tensors or the references
# ignore it. A newer schema's field may change the arithmetic, so it is refused until it is here.
_UNDERSTOOD = """
    adj_x adj_y align_corners alpha approximate asymmetric_quantize_inputs axis batch_dim batch_dims
    begin_mask beta bias block_size body_subgraph_index cell_clip cond_subgraph_index container
    depth_multiplier diagonal_recurrent_tensors dilation_d_factor dilation_h_factor
    dilation_w_factor ellipsis_mask else_subgraph_index end_mask exclusive filter_height
    filter_width fused_activation_function half_pixel_centers in_data_type init_subgraph_index
    keep_dims keep_num_dims mode new_axis_mask new_shape num num_splits offset out_data_type
    out_type output_type padding pot_scale_int16 proj_clip quantized_bias_type radius rank reverse
    seq_dim shared_name shrink_axis_mask squeeze_dims stride_d stride_h stride_w
    then_subgraph_index time_major values_count weights_format
"""
UNDERSTOOD = frozenset(_UNDERSTOOD.split())


def read_options(operator: Any, kind: str) -> tuple[dict[str, Any], str]:
    """The values by the schema's field names, and which of them we do not know, as a phrase."""
    for union in ("BuiltinOptions", "BuiltinOptions2"):
        name = enum_names(getattr(schema, union)).get(getattr(operator, f"{union}Type")(), "NONE")
        if is_table_of(kind, name) and (raw := getattr(operator, union)()) is not None:
            table = getattr(schema, name)()
            table.Init(raw.Bytes, raw.Pos)
            values = _values(table)
            if has_fields_from(table, slot_count(name)):
                return values, "an option of a newer TensorFlow Lite"
            newer = [key for key, value in values.items() if value and key not in UNDERSTOOD]
            return values, f"its option {newer[0]}" if newer else ""
    return {}, ""


def is_table_of(kind: str, table: str) -> bool:
    """The references take another operator's table for none."""
    if kind.startswith("CUSTOM:"):
        return table != "NONE"
    return table.lower() == f"{_TABLE_OF.get(kind, kind.replace('_', ''))}Options".lower()


def field_names(table: type) -> dict[str, str]:
    """The schema's name for each field, by its accessor."""
    others = r"^_|^Init$|^GetRootAs|(Identifier|Length|IsNone|AsNumpy)$"
    accessors = [name for name in vars(table) if not re.search(others, name)]
    return {name: re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower() for name in accessors}


def _values(table: Any) -> dict[str, Any]:
    return {
        field: each(table, name) if hasattr(table, f"{name}Length") else getattr(table, name)()
        for name, field in field_names(type(table)).items()
    }
