"""Folds each trained normalisation of an ONNX graph into the matrix product beside it.

ONNX Runtime does that for convolutions, but tfspk's layers over time are matrix products.
"""

from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import numpy_helper


class _EditableGraph:
    """An ONNX `GraphProto`, indexed by its constants and by the readers of each value."""

    def __init__(self, graph: Any) -> None:
        self._graph, self._readers = graph, defaultdict(list)
        self._constants = {tensor.name: tensor for tensor in graph.initializer}
        self._kept = {output.name for output in graph.output} | _read_by_subgraphs(graph)
        for node in graph.node:
            for name in node.input:
                self._readers[name].append(node)

    def constant(self, node: Any, kind: str) -> NDArray | None:
        """The second input of a node of this kind, if it is a fixed array of floats."""
        if node is None or node.op_type != kind or node.input[1] not in self._constants:
            return None
        values = numpy_helper.to_array(self._constants[node.input[1]])
        return values if values.dtype == np.float32 else None

    def vector(self, node: Any, kind: str, size: int) -> NDArray | None:
        values = self.constant(node, kind)
        return values if values is not None and values.shape == (size,) else None

    def after(self, node: Any) -> Any:
        """The node that takes this one's output as its first input, if nothing else reads it."""
        readers = [] if node is None else self._readers[node.output[0]]
        is_alone = len(readers) == 1 and node.output[0] not in self._kept
        return readers[0] if is_alone and readers[0].input[0] == node.output[0] else None

    def store(self, node: Any, values: NDArray) -> None:
        """Replaces the node's constant under a new name, since other nodes may share the old."""
        node.input[1] = name = f"{node.output[0]}/folded{len(self._constants)}"
        self._graph.initializer.append(numpy_helper.from_array(values.astype(np.float32), name))
        self._constants[name] = self._graph.initializer[-1]

    def drop(self, node: Any) -> None:
        """Turns the node into an Identity, which ONNX Runtime removes."""
        node.op_type = "Identity"
        del node.input[1:]

    def drop_unread_constants(self) -> None:
        read = self._kept | {name for node in self._graph.node for name in node.input}
        for place in reversed(range(len(self._graph.initializer))):
            if self._graph.initializer[place].name not in read:
                del self._graph.initializer[place]


def fold_normalisations(onnx_graph: Any) -> None:
    graph = _EditableGraph(onnx_graph)
    for node in onnx_graph.node:
        _fold_the_scale_after(graph, node)
    for node in onnx_graph.node:
        _fold_the_scale_before(graph, node)
    graph.drop_unread_constants()


def _fold_the_scale_after(graph: _EditableGraph, product: Any) -> None:
    """(x W + b) s is x (W s) + b s."""
    if (matrix := graph.constant(product, "MatMul")) is None or matrix.ndim != 2:
        return
    following, size = graph.after(product), matrix.shape[1]
    bias = graph.vector(following, "Add", size)
    scaling = following if bias is None else graph.after(following)
    if (scale := graph.vector(scaling, "Mul", size)) is not None:
        graph.store(product, matrix * scale)
        if bias is not None:
            graph.store(following, bias * scale)
        graph.drop(scaling)


def _fold_the_scale_before(graph: _EditableGraph, scaling: Any) -> None:
    """relu(x s + b) W is relu(x + b / s) (s W), where s is positive."""
    if (scale := graph.constant(scaling, "Mul")) is None or scale.ndim != 1 or scale.min() < 1e-20:
        return
    shifting = graph.after(scaling)
    offset, relu = graph.vector(shifting, "Add", len(scale)), graph.after(shifting)
    product = graph.after(relu)
    matrix = graph.constant(product, "MatMul")
    if offset is not None and matrix is not None and matrix.ndim == 2 and relu.op_type == "Relu":
        graph.store(shifting, offset / scale)
        graph.store(product, scale[:, np.newaxis] * matrix)
        graph.drop(scaling)


def _read_by_subgraphs(graph: Any) -> set[str]:
    """The names that are read inside loops, whose bodies may read any name outside them."""
    bodies = [field.g for node in graph.node for field in node.attribute if field.HasField("g")]
    own = {name for body in bodies for node in body.node for name in node.input}
    return own.union(*map(_read_by_subgraphs, bodies))
