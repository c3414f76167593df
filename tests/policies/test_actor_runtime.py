import dataclasses
import os
import subprocess
import sys

import msgpack
import numpy as np
import onnx
import pytest

from policies.errors import BadPolicyFile, PolicyError
from policies.graph import build_policy, network_of, seal
from policies.policy import SIZE_MAX_BYTES, Policy
from policies.runtime import Actor, Prepared, prepare
from tests.support.networks import SIGNATURE, act, bounds_for, random_network, random_policy

SHAPES = [((32, 32), ()), ((16,), (8, 8)), ((), ()), ((), (8,))]


@pytest.mark.parametrize("exploring", [False, True])
@pytest.mark.parametrize(("common", "hidden"), SHAPES)
def test_r1_graph_and_its_inverse_agree_with_the_weights(common, hidden, exploring):
    network = random_network(1, common=common, hidden=hidden)
    policy = random_policy(1, common=common, hidden=hidden, exploring=exploring)
    actor, recovered, random = Actor(policy), network_of(policy), np.random.default_rng(2)
    for _ in range(20):
        observation, base, noise = random.normal(20, 30, 8), random.normal(20, 30, 4), random.normal(size=4)
        expected = network.residual(observation, base, noise if exploring else None)
        assert act(actor, observation, base, noise) == pytest.approx(expected, abs=1e-5)
        assert recovered.residual(observation, base, noise) == pytest.approx(expected, abs=1e-5)


def test_o5_the_file_depends_on_the_weights_alone():
    assert random_policy(1).data == random_policy(1).data
    network = random_network(1)
    network.common[1].weight[3, 3] += 1e-3
    assert build_policy(network, SIGNATURE, bounds_for(SIGNATURE)).id != random_policy(1).id


def test_r2_weights_that_are_not_finite_are_never_published():
    network = random_network()
    network.heads[1].mean.bias[0] = np.nan
    with pytest.raises(PolicyError, match=r"head_1\.mean.*not finite"):
        build_policy(network, SIGNATURE, bounds_for(SIGNATURE))


def test_r3_a_swap_carries_every_weight_and_keeps_the_buffers():
    actor, other = Actor(random_policy(1, exploring=True)), random_policy(2, exploring=True)
    inputs = np.arange(8), np.arange(4), np.ones(4)
    before = act(actor, *inputs)
    actor.load_weights(Prepared(*msgpack.unpackb(msgpack.packb(prepare(other)))))
    assert actor.residual.tolist() == before.tolist()
    assert actor.policy_id == other.id
    assert act(actor, *inputs).tolist() == act(Actor(other), *inputs).tolist() != before.tolist()


def test_a_refused_swap_leaves_the_actor_as_it_was():
    actor, good = Actor(random_policy(1)), prepare(random_policy(2))
    before = act(actor, np.ones(8), np.ones(4))
    with pytest.raises(PolicyError, match="test vector"):
        actor.load_weights(good._replace(weights=b"\xff" * len(good.weights)))
    with pytest.raises(PolicyError, match="another graph"):
        actor.load_weights(prepare(random_policy(2, common=(16,))))
    assert act(actor, np.ones(8), np.ones(4)).tolist() == before.tolist()


def test_a_graph_that_disagrees_with_its_test_vectors_is_refused():
    mixed = seal(onnx.load_from_string(random_policy(1).data), random_policy(2).metadata)
    with pytest.raises(BadPolicyFile, match="test vectors"):
        Actor(mixed)


def test_a_level_cannot_use_a_later_base():
    policy = random_policy()
    model = onnx.load_from_string(policy.data)
    model.graph.node[0].input[1] = "base_1"
    with pytest.raises(BadPolicyFile, match=r"residual_0 .* later level"):
        Actor(seal(model, policy.metadata))


def test_differences_are_named():
    other = SIGNATURE.model_copy(update={"gains": {"kp": 120.0, "ki": 8.0, "kd": 1.0}, "hold_s": 0.1})
    assert SIGNATURE.differences(SIGNATURE) == []
    assert SIGNATURE.differences(other) == [
        "hold_s: 1.5, not 0.1",
        "base gain kp: 110, not 120",
        "base gain kd: absent, not 1",
    ]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: b"", "not an ONNX model"),
        (lambda data: data[: len(data) // 2], "cut short"),
        (lambda data: b"\x80\x04K\x01.", "pickle"),
        (lambda data: data + bytes(SIZE_MAX_BYTES), "limit of 8 MiB"),
        (lambda data: data.replace(b'"format":1', b'"format":2'), "format 2"),
        (lambda data: data.replace(b'"beta":[0.2', b'"beta":[-20'), "bounds.beta"),
    ],
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(tmp_path, spoil, cause):
    (path := tmp_path / "mine.onnx").write_bytes(spoil(random_policy().data))
    with pytest.raises(BadPolicyFile, match=f"mine.onnx.*{cause}"):
        Policy.load(path)


def test_only_a_network_with_log_std_can_explore():
    network = random_network()
    plain = dataclasses.replace(
        network, heads=tuple(dataclasses.replace(h, log_std=None) for h in network.heads)
    )
    with pytest.raises(PolicyError, match="cannot explore"):
        build_policy(plain, SIGNATURE, bounds_for(SIGNATURE), exploring=True)


def test_reading_a_store_needs_no_heavy_import():
    check = "import sys, policies.store; assert not {'numpy', 'onnx', 'torch'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)


def test_running_a_policy_starts_no_telemetry(tmp_path):
    (tmp_path / "policy.onnx").write_bytes(random_policy().data)
    (user := tmp_path / "user").mkdir()
    environment = {key: value for key, value in os.environ.items() if not key.startswith(("ORT_", "XDG_"))}
    script = "import sys, policies.runtime as r; r.Actor(r.Policy.load(sys.argv[1])).run(0)"
    command = [sys.executable, "-c", script, tmp_path / "policy.onnx"]
    subprocess.run(command, env=environment | {"HOME": str(user)}, check=True)
    assert not list(user.iterdir())
