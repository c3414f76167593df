"""Writes a network as one self-contained ONNX file, and reads its weights back.

Any graph is a policy if it takes float32 rows `observation` and, as it needs them, `base_K` and `noise_K`,
and gives `residual_K` in [-1, 1] for each level K from no later level's inputs.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from policies.errors import PolicyError
from policies.network import Floats, Head, Layer, Network
from policies.policy import (
    METADATA_KEY,
    Bounds,
    Metadata,
    Normalisation,
    Policy,
    Probe,
    Signature,
    TrainingRange,
)

# Pinned, because the trainer's onnx may be newer than the rig's onnxruntime.
IR_VERSION = 8
OPSET = 17
TEST_VECTORS = 4

Scaling = tuple[Floats, Floats]  # mean and standard deviation of a layer's inputs


def build_policy(
    network: Network,
    signature: Signature,
    bounds: Bounds,
    *,
    training_range: tuple[Sequence[float] | Floats, Sequence[float] | Floats] | None = None,
    exploring: bool = False,
    provenance: Mapping[str, Any] | None = None,
) -> Policy:
    """The same arguments give the same bytes. Unless it explores, the policy has no log-std layers."""
    sizes = signature.level_sizes
    graph = _Graph()
    common_scaling, head_scalings = _scalings(network)
    features = graph.node("Concat", ["observation", "base_0"], "inputs", axis=1)
    features = graph.relu_layers(features, network.common, "common", common_scaling)
    for k, (head, scaling) in enumerate(zip(network.heads, head_scalings, strict=True)):
        x = graph.node("Concat", [features, f"base_{k}"], f"head_{k}.inputs", axis=1)
        x = graph.relu_layers(x, head.hidden, f"head_{k}.hidden", scaling)
        last = None if head.hidden else scaling
        drive = graph.linear(x, head.mean, f"head_{k}.mean", last)
        if exploring:
            if head.log_std is None:
                raise PolicyError(f"Level {k} has no log-std layer, so the policy cannot explore.")
            limits = [graph.weight(f"log_std.{i}", np.array(v)) for i, v in enumerate(network.log_std_range)]
            spread = graph.linear(x, head.log_std, f"head_{k}.log_std", last)
            spread = graph.node("Clip", [spread, *limits], f"head_{k}.clamped")
            spread = graph.node("Exp", [spread], f"head_{k}.std")
            spread = graph.node("Mul", [spread, f"noise_{k}"], f"head_{k}.spread")
            drive = graph.node("Add", [drive, spread], f"head_{k}.drive")
        graph.node("Tanh", [drive], f"residual_{k}")

    inputs = [row("observation", len(signature.observation)), *level_rows("base", sizes)]
    inputs += level_rows("noise", sizes) if exploring else []
    model = helper.make_model(
        helper.make_graph(
            graph.nodes, "policy", inputs, level_rows("residual", sizes), [*graph.weights.values()]
        ),
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
    )
    metadata = Metadata(
        signature=signature,
        bounds=bounds,
        exploring=exploring,
        training_range=training_range
        and TrainingRange(low=_plain(training_range[0]), high=_plain(training_range[1])),
        test_vectors=_test_vectors(network, exploring),
        normalisation=Normalisation(
            mean=_plain([*network.observation_mean, *network.base_mean]),
            std=_plain([*network.observation_std, *network.base_std]),
        ),
        provenance=dict(provenance or {}),
    )
    return seal(model, metadata)


def network_of(policy: Policy) -> Network | None:
    """The inverse of `build_policy`, in float64; None for a graph that was made elsewhere."""
    scaling = policy.metadata.normalisation
    if scaling is None:
        return None
    tensors = onnx.load_from_string(policy.data).graph.initializer
    weights = {tensor.name: numpy_helper.to_array(tensor).astype(np.float64) for tensor in tensors}

    def layer(name: str) -> Layer:
        return Layer(np.ascontiguousarray(weights[f"{name}.weight"].T), weights[f"{name}.bias"])

    def stack(name: str) -> tuple[Layer, ...]:
        return tuple(layer(f"{name}.{i}") for i in range(len(weights)) if f"{name}.{i}.bias" in weights)

    observed = len(policy.signature.observation)
    mean, std = np.array(scaling.mean), np.array(scaling.std)
    statistics = mean[:observed], std[:observed], mean[observed:], std[observed:]
    heads = [
        Head(
            stack(name + ".hidden"),
            layer(name + ".mean"),
            layer(name + ".log_std") if policy.exploring else None,
        )
        for name in (f"head_{k}" for k in range(len(policy.signature.levels)))
    ]
    folded = Network(*statistics, stack("common"), tuple(heads))
    common_scaling, head_scalings = _scalings(folded)
    for k, (head, inputs) in enumerate(zip(folded.heads, head_scalings, strict=True)):
        if head.hidden:
            heads[k] = Head((_unfold(head.hidden[0], inputs), *head.hidden[1:]), head.mean, head.log_std)
        else:
            heads[k] = Head((), _unfold(head.mean, inputs), head.log_std and _unfold(head.log_std, inputs))
    common = folded.common and (_unfold(folded.common[0], common_scaling), *folded.common[1:])
    low, high = (float(weights.get(f"log_std.{i}", folded.log_std_range[i])) for i in range(2))
    return Network(*statistics, common, tuple(heads), (low, high))


def seal(model: onnx.ModelProto, metadata: Metadata) -> Policy:
    helper.set_model_props(model, {METADATA_KEY: metadata.model_dump_json()})
    return Policy.from_bytes(model.SerializeToString(deterministic=True))


def row(name: str, size: int) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, size])


def level_rows(kind: str, sizes: Sequence[int]) -> list[onnx.ValueInfoProto]:
    return [row(f"{kind}_{k}", size) for k, size in enumerate(sizes)]


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: dict[str, onnx.TensorProto] = {}

    def node(self, operator: str, inputs: list[str], output: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def weight(self, name: str, values: Floats) -> str:
        if not (np.abs(values) <= np.finfo(np.float32).max).all():
            raise PolicyError(f"{name} is not finite: training has diverged, and no policy was made.")
        self.weights[name] = numpy_helper.from_array(values.astype(np.float32), name)
        return name

    def linear(self, x: str, layer: Layer, name: str, scaling: Scaling | None) -> str:
        weight, bias = (np.asarray(part, np.float64) for part in layer)
        if scaling is not None:
            weight = weight / scaling[1]
            bias = bias - (weight * scaling[0]).sum(axis=1)
        parts = [self.weight(f"{name}.weight", weight.T), self.weight(f"{name}.bias", bias)]
        return self.node("Gemm", [x, *parts], name)

    def relu_layers(self, x: str, layers: Sequence[Layer], name: str, scaling: Scaling) -> str:
        for i, layer in enumerate(layers):
            x = self.linear(x, layer, f"{name}.{i}", None if i else scaling)
            x = self.node("Relu", [x], f"{name}.{i}.relu")
        return x


def _scalings(network: Network) -> tuple[Scaling, list[Scaling]]:
    """What folds into the first common layer, and into the first layer of each head."""

    def with_base(scaling: Scaling, span: slice) -> Scaling:
        return np.append(scaling[0], network.base_mean[span]), np.append(scaling[1], network.base_std[span])

    inputs = features = with_base((network.observation_mean, network.observation_std), network.spans[0])
    if network.common:
        width = len(network.common[-1].bias)
        features = np.zeros(width), np.ones(width)
    return inputs, [with_base(features, span) for span in network.spans]


def _unfold(layer: Layer, scaling: Scaling) -> Layer:
    return Layer(layer.weight * scaling[1], layer.bias + layer.weight @ scaling[0])


def _test_vectors(network: Network, exploring: bool) -> tuple[Probe, ...]:
    """From the unfolded weights and numpy, so that they check the graph and the runtime alike."""
    random = np.random.default_rng(0)

    def draw(mean: Floats, std: Floats) -> Floats:
        return (mean + std * random.uniform(-1, 1, len(mean))).astype(np.float32).astype(np.float64)

    probes = []
    for _ in range(TEST_VECTORS):
        observation = draw(network.observation_mean, network.observation_std)
        base = draw(network.base_mean, network.base_std)
        noise = draw(np.zeros_like(base), np.full_like(base, exploring))
        residual = network.residual(observation, base, noise).round(6)
        probes.append(
            Probe(
                observation=_plain(observation),
                base=_plain(base),
                noise=_plain(noise),
                residual=_plain(residual),
            )
        )
    return tuple(probes)


def _plain(values: Sequence[float] | Floats) -> tuple[float, ...]:
    return tuple(map(float, values))
