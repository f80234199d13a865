"""Puts a step that changes each clip's length, such as cutting silence, before an ONNX graph.

The clips then go through the network in turn. As one batch they would need a mask in every layer,
which even a single clip would pay for.
"""

from typing import Any

import numpy as np
from onnx import compose, helper, numpy_helper


def run_clip_by_clip(network: Any, first: Any) -> None:
    """Changes the `GraphProto` `network`, so that `first` is applied to each row of its input.

    Its inputs and outputs keep their names and shapes. `first` takes and gives a batch of one.
    """
    inputs = [value.name for value in network.input]
    outputs = [value.name for value in network.output]
    first = compose.add_prefix_graph(first, "first/")
    _rename(network, {name: f"one/{name}" for name in inputs + outputs})
    link = helper.make_node("Identity", [first.output[0].name], [f"one/{inputs[0]}"])
    body = helper.make_graph(
        [*first.node, link, *network.node],
        "one_clip",
        [first.input[0], *(_for_one_clip(value) for value in network.input[1:])],
        [_for_one_clip(value) for value in network.output],
        [*first.initializer, *network.initializer],
    )
    # Scan takes the first axis away and puts it back, so each row is made a batch of one.
    axis = numpy_helper.from_array(np.array([1], np.int64), "rows/axis")
    rows_in, rows_out = [f"rows/{name}" for name in inputs], [f"rows/{name}" for name in outputs]
    nodes = [
        *(helper.make_node("Unsqueeze", [name, axis.name], [f"rows/{name}"]) for name in inputs),
        helper.make_node("Scan", rows_in, rows_out, body=body, num_scan_inputs=len(inputs)),
        *(helper.make_node("Squeeze", [f"rows/{name}", axis.name], [name]) for name in outputs),
    ]
    network.CopyFrom(helper.make_graph(nodes, network.name, network.input, network.output, [axis]))


def _for_one_clip(value: Any) -> Any:
    tensor = value.type.tensor_type
    shape = [1, *(axis.dim_value or None for axis in tensor.shape.dim[1:])]
    return helper.make_tensor_value_info(f"one/{value.name}", tensor.elem_type, shape)


def _rename(graph: Any, names: dict[str, str]) -> None:
    """Renames values in a graph's nodes and in its loops, which may read any name outside them."""
    for node in graph.node:
        for side in (node.input, node.output):
            side[:] = [names.get(name, name) for name in side]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _rename(attribute.g, names)
