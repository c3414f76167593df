"""Turns an outside ONNX model, from the observation to all residuals, into a policy."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from policies.errors import BadPolicyFile
from policies.graph import IR_VERSION, TEST_VECTORS, level_rows, row, seal
from policies.policy import Bounds, Metadata, Policy, Probe, Signature, TrainingRange
from policies.runtime import session_options

_OPSET_MIN = 13  # since then Split takes its sizes as an input


def wrap_flat(
    data: bytes,
    signature: Signature,
    bounds: Bounds,
    *,
    training_range: tuple[Sequence[float], Sequence[float]] | None = None,
    provenance: Mapping[str, Any] | None = None,
) -> Policy:
    """The model's first output, clipped to [-1, 1], is the residual.

    This runs the model, so a stranger's file belongs in the capped process of `policies.vet`.
    """
    model = onnx.load_from_string(data)
    if max((o.version for o in model.opset_import if o.domain == ""), default=0) < _OPSET_MIN:
        model = onnx.version_converter.convert_version(model, _OPSET_MIN)
    graph, observed, sizes = model.graph, len(signature.observation), signature.level_sizes
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in weights]
    if len(inputs) != 1 or not graph.output:
        raise BadPolicyFile(f"The model has {len(inputs)} inputs; it must have one, the observation.")
    dimensions = [d.dim_value or 1 for d in inputs[0].type.tensor_type.shape.dim]
    if inputs[0].type.tensor_type.elem_type != onnx.TensorProto.FLOAT or dimensions not in (
        [observed],
        [1, observed],
    ):
        names = ", ".join(name for name, _ in signature.observation)
        raise BadPolicyFile(
            f"The model takes shape {dimensions}, but the rig observes {observed} float32 values: {names}."
        )

    low, high = training_range or ([-1.0] * observed, [1.0] * observed)
    observations = np.random.default_rng(0).uniform(low, high, (TEST_VECTORS, observed)).astype(np.float32)
    model.ir_version = min(model.ir_version, IR_VERSION)
    original = onnxruntime.InferenceSession(
        model.SerializeToString(), session_options(), ["CPUExecutionProvider"]
    )
    actions = [original.run(None, {inputs[0].name: x.reshape(dimensions)})[0].ravel() for x in observations]
    if len(actions[0]) != sum(sizes):
        names = ", ".join(name for _, outputs in signature.levels for name in outputs)
        raise BadPolicyFile(
            f"The model gives {len(actions[0])} values, but {signature.rig} needs {sum(sizes)}: {names}."
        )
    if not np.isfinite(actions).all():
        raise BadPolicyFile("The model's output is not finite.")

    _rewire(model, inputs[0].name, dimensions, sizes)
    zeros = (0.0,) * sum(sizes)
    probes = [
        Probe(observation=x.tolist(), base=zeros, noise=zeros, residual=action.clip(-1, 1).tolist())
        for x, action in zip(observations, actions, strict=True)
    ]
    metadata = Metadata(
        signature=signature,
        bounds=bounds,
        exploring=False,
        training_range=training_range and TrainingRange(low=tuple(low), high=tuple(high)),
        test_vectors=tuple(probes),
        normalisation=None,
        provenance=dict(provenance or {"recipe": "imported"}),
    )
    return seal(model, metadata)


def _rewire(model: onnx.ModelProto, source: str, dimensions: list[int], sizes: Sequence[int]) -> None:
    """Puts our inputs and outputs around the graph, whose own names get a prefix."""
    graph = onnx.compose.add_prefix_graph(model.graph, "flat.")
    constants: dict[str, Any] = {
        "input_shape": np.array(dimensions, np.int64),
        "output_shape": np.array([1, sum(sizes)], np.int64),
        "sizes": np.array(sizes, np.int64),
        "lowest": np.array(-1, np.float32),
        "highest": np.array(1, np.float32),
    }
    residuals = level_rows("residual", sizes)
    nodes = [
        helper.make_node("Reshape", ["observation", "input_shape"], [f"flat.{source}"]),
        *graph.node,
        helper.make_node("Reshape", [graph.output[0].name, "output_shape"], ["action"]),
        helper.make_node("Clip", ["action", "lowest", "highest"], ["bounded"]),
        helper.make_node("Split", ["bounded", "sizes"], [value.name for value in residuals], axis=1),
    ]
    tensors = [*graph.initializer, *(numpy_helper.from_array(v, name) for name, v in constants.items())]
    model.graph.CopyFrom(
        helper.make_graph(nodes, "policy", [row("observation", dimensions[-1])], residuals, tensors)
    )
