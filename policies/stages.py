"""Cuts a policy's graph into one piece per level, so that the loop computes nothing twice."""

from collections import Counter
from typing import NamedTuple

import onnx
from onnx import helper

from policies.errors import BadPolicyFile
from policies.graph import level_rows, row
from policies.policy import Signature

_FUSED_DOMAIN = "com.microsoft"


class Stage(NamedTuple):
    level: int
    model: onnx.ModelProto


def split(model: onnx.ModelProto, signature: Signature) -> list[Stage]:
    """Each node goes to the first level at which its inputs are known. Levels with no work are left out."""
    graph, sizes = model.graph, signature.level_sizes
    weights = {tensor.name: tensor for tensor in graph.initializer}
    offered = {"observation": (0, row("observation", len(signature.observation)))}
    for kind in ("base", "noise"):
        offered |= {value.name: (k, value) for k, value in enumerate(level_rows(kind, sizes))}
    inputs = [value for value in graph.input if value.name not in weights]
    for value in inputs:
        if value.name not in offered or value.type != offered[value.name][1].type:
            raise BadPolicyFile(f"The graph's input {value.name!r} is not one of the rig's rows of float32.")
    residuals = level_rows("residual", sizes)
    if [(v.name, v.type) for v in graph.output] != [(v.name, v.type) for v in residuals]:
        raise BadPolicyFile(f"The graph must give float32 rows residual_0, ... of sizes {list(sizes)}.")

    inferred = onnx.shape_inference.infer_shapes(model, data_prop=True).graph.value_info
    values = {value.name: value for value in (*inferred, *inputs, *residuals)}
    known_at = {value.name: offered[value.name][0] for value in inputs}
    by_level: dict[int, list[onnx.NodeProto]] = {}
    for node in _fused(graph):
        level = max((known_at.get(name, 0) for name in node.input), default=0)
        known_at |= dict.fromkeys(node.output, level)
        by_level.setdefault(level, []).append(node)
    for k, value in enumerate(residuals):
        if known_at.get(value.name, len(sizes)) > k:
            raise BadPolicyFile(f"{value.name} needs an input that is not known until a later level.")

    stages = []
    needed_later = {value.name for value in residuals}
    for level, nodes in sorted(by_level.items(), reverse=True):
        made = {name for node in nodes for name in node.output}
        taken = {name for node in nodes for name in node.input if name} - made
        if not made & needed_later:
            continue
        if unknown := (taken - weights.keys() | made & needed_later) - values.keys():
            raise BadPolicyFile(f"The shape of {min(unknown)!r} is not fixed. Export with fixed shapes.")
        piece = helper.make_graph(
            nodes,
            f"level_{level}",
            [values[name] for name in sorted(taken - weights.keys())],
            [values[name] for name in sorted(made & needed_later)],
            [weights[name] for name in sorted(taken & weights.keys())],
        )
        opsets = [*(o for o in model.opset_import if o.domain == ""), helper.make_opsetid(_FUSED_DOMAIN, 1)]
        stages.append(
            Stage(level, helper.make_model(piece, ir_version=model.ir_version, opset_imports=opsets))
        )
        needed_later |= taken
    return stages[::-1]


def _fused(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """Joins Gemm and its activation. onnxruntime's own optimiser is off: it would bake weights in."""
    uses = Counter([name for node in graph.node for name in node.input] + [v.name for v in graph.output])
    nodes: dict[str, onnx.NodeProto] = {}
    for node in graph.node:
        source = nodes.get(node.input[0]) if node.op_type in ("Relu", "Tanh") else None
        if source is not None and source.op_type == "Gemm" and uses[node.input[0]] == 1:
            del nodes[node.input[0]]
            node = helper.make_node(
                "FusedGemm", source.input, node.output, domain=_FUSED_DOMAIN, activation=node.op_type
            )
            node.attribute.extend(source.attribute)
        nodes[node.output[0]] = node
    return list(nodes.values())
