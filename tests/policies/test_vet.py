import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from policies.errors import BadPolicyFile, PolicyError
from policies.graph import seal
from policies.policy import Policy
from policies.runtime import Actor
from policies.vet import Vetter
from tests.support.networks import SIGNATURE, act, bounds_for, flat_model, random_policy


@pytest.fixture(scope="module")
def vetter():
    with Vetter(cpu_max_s=1) as vetter:
        yield vetter


def altered(change):
    policy = random_policy(training_range=([-1e3] * 8, [1e3] * 8))
    model = onnx.load_from_string(policy.data)
    change(model)
    return seal(model, policy.metadata).data


def wrap(vetter, model):
    return vetter.wrap(model.SerializeToString(), SIGNATURE, bounds_for(SIGNATURE), {}, "theirs.onnx")


def with_loop(model):
    model.graph.node[2].op_type = "Loop"


def with_external_weights(model):
    model.graph.initializer[0].data_location = onnx.TensorProto.EXTERNAL
    model.graph.initializer[0].external_data.add(key="location", value="weights.bin")


def with_nan(model):
    model.graph.initializer[1].raw_data = np.full(32, np.nan, np.float32).tobytes()


def too_new(model):
    model.opset_import[0].version = 99


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (with_loop, "uses Loop"),
        (with_external_weights, "another file"),
        (with_nan, "not finite"),
        (too_new, "99"),
    ],
)
def test_o2_a_bad_graph_is_refused_with_the_cause(vetter, change, cause):
    with pytest.raises(BadPolicyFile, match=cause):
        vetter.vet(altered(change), SIGNATURE, 1.0)


def test_a_residual_out_of_range_is_found_away_from_the_test_vectors(vetter):
    policy = random_policy(training_range=([-1e3] * 8, [1e3] * 8))
    model = onnx.load_from_string(policy.data)
    model.graph.node[-1].op_type = "Identity"
    probes = [
        probe.model_copy(update={"residual": (*probe.residual[:2], *np.arctanh(probe.residual[2:]))})
        for probe in policy.test_vectors
    ]
    unbounded = seal(model, policy.metadata.model_copy(update={"test_vectors": tuple(probes)}))
    with pytest.raises(BadPolicyFile, match=r"within \[-1, 1\]"):
        vetter.vet(unbounded.data, SIGNATURE, 1.0)


def test_the_wrong_rig_and_a_slow_graph_are_refused(vetter):
    with pytest.raises(PolicyError, match="rig: bench, not other"):
        vetter.vet(random_policy().data, SIGNATURE.model_copy(update={"rig": "other"}), 1.0)
    with pytest.raises(PolicyError, match="room for 0 µs"):
        vetter.vet(random_policy().data, SIGNATURE, 1e-9)


@pytest.mark.parametrize(
    ("side", "products", "cause"), [(30_000, 1, "512 MiB"), (2_000, 200, "more than 1 s")]
)
def test_o2_a_small_file_cannot_use_unbounded_memory_or_time(vetter, side, products, cause):
    model, _ = flat_model()
    graph = model.graph
    graph.initializer.append(numpy_helper.from_array(np.zeros((side, 1), np.float32), "column"))
    graph.node.append(helper.make_node("Gemm", ["column", "column"], ["m0"], transB=1))
    graph.node.extend(helper.make_node("MatMul", [f"m{i}", "m0"], [f"m{i + 1}"]) for i in range(products))
    graph.node.append(helper.make_node("ReduceSum", [f"m{products}"], ["sum"]))
    graph.node.append(helper.make_node("Add", ["action", "sum"], ["late"]))
    graph.output[0].name = "late"
    with pytest.raises(BadPolicyFile, match=cause):
        wrap(vetter, model)
    assert vetter.vet(random_policy().data, SIGNATURE, 1.0).policy.id == random_policy().id


@pytest.mark.parametrize("opset", [11, 18])
@pytest.mark.parametrize("shape", [["batch", 8], [1, 8], [8]])
def test_an_outside_model_becomes_a_policy(vetter, shape, opset):
    model, weight = flat_model(shape=shape, opset=opset)
    policy = vetter.vet(wrap(vetter, model), SIGNATURE, 1.0).policy
    observation = np.linspace(-1, 2, 8)
    got = act(Actor(Policy.from_bytes(policy.data)), observation, np.zeros(4))
    assert got == pytest.approx(np.clip(observation @ weight, -1, 1), abs=1e-5)


def test_an_outside_model_of_the_wrong_size_is_told_what_the_rig_needs(vetter):
    with pytest.raises(BadPolicyFile, match="8 float32 values: signal_0"):
        wrap(vetter, flat_model(shape=[1, 5])[0])
    with pytest.raises(BadPolicyFile, match="needs 4: torque, share"):
        wrap(vetter, flat_model(outputs=2)[0])
