import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from tfspk.embedding.runtimes import onnx_session
from tfspk.exporting.folding import fold_normalisations


def chain(steps, outputs):
    """Each step is an operation and its constant. `outputs` are the numbers of steps."""
    nodes = [
        helper.make_node(kind, [f"x{n}"] + [f"c{n}"] * (values is not None), [f"x{n + 1}"])
        for n, (kind, values) in enumerate(steps)
    ]
    given, *ends = (
        helper.make_tensor_value_info(f"x{n}", TensorProto.FLOAT, [2, 4]) for n in (0, *outputs)
    )
    constants = [
        numpy_helper.from_array(values, f"c{n}")
        for n, (_, values) in enumerate(steps)
        if values is not None
    ]
    graph = helper.make_graph(nodes, "chain", [given], ends, constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


@pytest.mark.parametrize(
    ("kinds", "sign", "also_read", "scalings_left"),
    [
        (["MatMul", "Add", "Mul", "Add"], -1, [], 0),
        (["MatMul", "Add", "Mul", "Add"], 1, [2], 1),
        (["Mul", "Add", "Relu", "MatMul"], 1, [], 0),
        (["Mul", "Add", "Relu", "MatMul"], -1, [], 1),
        (["Mul", "Add", "Tanh", "MatMul"], 1, [], 1),
        (["Mul", "Add", "Relu", "MatMul", "Mul"], 1, [], 0),
    ],
)
def test_a_scale_is_folded_only_where_the_outputs_stay(kinds, sign, also_read, scalings_left):
    random = np.random.default_rng(0)
    values = {"MatMul": random.normal(size=(4, 4)), "Add": random.normal(size=4)}
    values["Mul"] = random.uniform(0.5, 2, 4) * [1, 1, sign, 1]
    steps = [(kind, values[kind].astype("f4") if kind in values else None) for kind in kinds]
    model, inputs = chain(steps, [len(steps), *also_read]), random.normal(size=(2, 4)).astype("f4")
    expected = onnx_session(model.SerializeToString()).run(None, {"x0": inputs})
    fold_normalisations(model.graph)
    found = onnx_session(model.SerializeToString()).run(None, {"x0": inputs})
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert [node.op_type for node in model.graph.node].count("Mul") == scalings_left
