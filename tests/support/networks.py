"""Small seeded policies for tests."""

import numpy as np

from policies.graph import build_policy
from policies.network import Head, Layer, Network
from policies.policy import Bounds, Signature

SIGNATURE = Signature(
    rig="bench",
    observation=tuple((f"signal_{i}", "m/s") for i in range(8)),
    levels=(("velocity", ("torque",)), ("split", ("share",)), ("flux", ("flux_1", "flux_2"))),
    hold_s=1.5,
    gains={"kp": 110.0, "ki": 8.0},
)


def bounds_for(signature, beta=0.2):
    return Bounds(beta=(beta,) * len(signature.levels), relative=(True,) * len(signature.levels))


def random_network(seed=0, signature=SIGNATURE, common=(32, 32), hidden=()):
    random = np.random.default_rng(seed)

    def layer(inputs, outputs):
        return Layer(random.normal(size=(outputs, inputs)) / inputs**0.5, random.normal(size=outputs) / 10)

    def stack(inputs, widths):
        sizes = [inputs, *widths]
        return tuple(map(layer, sizes, widths)), sizes[-1]

    observed, sizes = len(signature.observation), signature.level_sizes
    shared, features = stack(observed + sizes[0], common)
    heads = []
    for size in sizes:
        layers, width = stack(features + size, hidden)
        heads.append(Head(layers, layer(width, size), layer(width, size)))
    statistics = [random.uniform(5, 50, n) for n in (observed, observed, sum(sizes), sum(sizes))]
    return Network(*statistics, shared, tuple(heads), (-5.0, 0.0))


def random_policy(seed=0, signature=SIGNATURE, common=(32, 32), hidden=(), **options):
    network = random_network(seed, signature, common, hidden)
    return build_policy(network, signature, bounds_for(signature), **options)


def constant_policy(signature, residual, bounds=None, **options):
    """Gives `residual`, one value per level output, whatever it observes. All such share one graph."""
    observed, sizes = len(signature.observation), signature.level_sizes
    drive = iter(np.arctanh(np.clip(residual, -0.999999, 0.999999)))
    heads = tuple(
        Head((), Layer(np.zeros((n, observed + sizes[0] + n)), np.array([next(drive) for _ in range(n)])))
        for n in sizes
    )
    total = sum(sizes)
    network = Network(np.zeros(observed), np.ones(observed), np.zeros(total), np.ones(total), (), heads)
    return build_policy(network, signature, bounds or bounds_for(signature), **options)


def act(actor, observation, base, noise=None):
    """Calls the actor as the loop does: a level's base is not known before its turn."""
    actor.observation[:] = observation
    actor.base[:] = np.nan
    for level, span in enumerate(actor.spans):
        actor.base[span] = base[span]
        actor.noise[span] = 0 if noise is None else noise[span]
        actor.run(level)
    return actor.residual.copy()


def flat_model(shape=(1, 8), outputs=4, opset=17):
    """A linear model as another tool would export it, and its weights."""
    from onnx import TensorProto, helper, numpy_helper

    weight = np.random.default_rng(0).normal(0, 0.3, (shape[-1], outputs)).astype(np.float32)
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["observation", "weight"], ["action"])],
        "theirs",
        [helper.make_tensor_value_info("observation", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("action", TensorProto.FLOAT, [*shape[:-1], outputs])],
        [numpy_helper.from_array(weight, "weight")],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)]), weight
