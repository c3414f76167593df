"""The far side of `policies.vet`: each model is examined in a forked child that is then thrown away."""

import contextlib
import os
import resource
import signal
import sys
import time
from multiprocessing import Pipe
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import msgpack
import numpy as np
import onnx

from policies.errors import BadPolicyFile, PolicyError
from policies.flat import wrap_flat
from policies.policy import Bounds, Policy, Signature
from policies.runtime import Actor
from policies.vet import MEMORY_MAX_BYTES

# Arithmetic whose cost is fixed by its shapes: no loop, branch, randomness or data-dependent size.
OPERATORS = frozenset(
    """Abs Add BatchNormalization Cast Clip Concat Constant Cos Div Elu Erf Exp Flatten Gather Gelu Gemm
    HardSigmoid Identity LayerNormalization LeakyRelu Log MatMul Max Min Mish Mul Neg Pow Reciprocal
    ReduceMean ReduceSum Relu Reshape Selu Shape Sigmoid Sign Sin Slice Softplus Softsign Split Sqrt Squeeze
    Sub Tanh Transpose Unsqueeze""".split()  # noqa: SIM905
)
NODES_MAX = 1000
_TRIALS = 100
# CPU time is the real cap. This one ends a child that sleeps, and allows for a busy machine.
_WALL_MAX_S = 60


def examine(data: bytes) -> tuple[str, float]:
    policy = Policy.from_bytes(data)
    _check_structure(data)
    actor = Actor(policy)
    probes = np.array([probe.observation + probe.base for probe in policy.test_vectors])
    low, high, observed = probes.min(axis=0), probes.max(axis=0), len(actor.observation)
    if policy.training_range:
        low[:observed], high[:observed] = policy.training_range.low, policy.training_range.high
    random = np.random.default_rng(0)
    times = []
    for inputs in (low, high, np.zeros_like(low), *random.uniform(low, high, (_TRIALS, len(low)))):
        actor.observation[:], actor.base[:] = inputs[:observed], inputs[observed:]
        actor.noise[:] = random.normal(size=len(actor.noise)) * policy.exploring
        start = time.thread_time()
        for level in range(len(actor.spans)):
            actor.run(level)
        times.append(time.thread_time() - start)
        # The margin is for onnxruntime's tanh, which can round past 1.
        if not (np.abs(actor.residual) <= 1 + 1e-6).all():
            raise BadPolicyFile(
                f"It gives {actor.residual.tolist()} for the observation {actor.observation.tolist()}; "
                "a residual must be finite and within [-1, 1]."
            )
    return actor.graph_key, float(np.median(times))


def wrap(data: bytes, signature: str, bounds: str, provenance: dict[str, Any]) -> bytes:
    _check_structure(data)
    fit = Signature.model_validate_json(signature), Bounds.model_validate_json(bounds)
    return wrap_flat(data, *fit, provenance=provenance).data


def _check_structure(data: bytes) -> None:
    model = onnx.load_from_string(data)
    graph = model.graph
    if len(graph.node) > NODES_MAX:
        raise BadPolicyFile(f"It has {len(graph.node)} nodes, and the limit is {NODES_MAX}.")
    used = {f"{node.domain}.{node.op_type}".lstrip(".") for node in graph.node}
    if forbidden := used - OPERATORS | {function.name for function in model.functions}:
        raise BadPolicyFile(
            f"It uses {', '.join(sorted(forbidden))}. Export a deterministic feed-forward network."
        )
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    if graph.sparse_initializer or any(attribute.HasField("sparse_tensor") for attribute in attributes):
        raise BadPolicyFile("It has sparse weights. Export them dense.")
    for tensor in (*graph.initializer, *(attribute.t for attribute in attributes if attribute.HasField("t"))):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            raise BadPolicyFile("It keeps weights in another file. Export it with external_data=False.")
        if not np.isfinite(onnx.numpy_helper.to_array(tensor)).all():
            raise BadPolicyFile(f"Its weights {tensor.name!r} are not finite.")


def _work(cpu_max_s: int, job: str, arguments: list[Any]) -> tuple[str | None, Any]:
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    caps = {
        resource.RLIMIT_AS: mapped + MEMORY_MAX_BYTES,
        resource.RLIMIT_CPU: cpu_max_s,
        resource.RLIMIT_FSIZE: 0,
        resource.RLIMIT_CORE: 0,
    }
    for limit, cap in caps.items():
        with contextlib.suppress(ValueError):  # the user's own cap is lower still
            resource.setrlimit(limit, (cap, cap))
    try:
        return None, wrap(*arguments) if job == "wrap" else examine(*arguments)
    except PolicyError as error:
        return str(error), None
    except Exception as error:
        return (
            f"It cannot be loaded within {MEMORY_MAX_BYTES >> 20} MiB ({type(error).__name__}: {error}).",
            None,
        )


def _in_child(owner: Connection, cpu_max_s: int, job: str, arguments: list[Any]) -> bytes:
    reader, writer = Pipe(duplex=False)
    if (child := os.fork()) == 0:
        try:
            owner.close()
            writer.send_bytes(msgpack.packb(_work(cpu_max_s, job, arguments)))
        finally:
            os._exit(0)
    writer.close()
    try:
        with reader, contextlib.suppress(EOFError):
            if reader in wait([reader, owner], _WALL_MAX_S):
                return reader.recv_bytes()
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
    problem = f"It crashed, or took more than {cpu_max_s} s or {MEMORY_MAX_BYTES >> 20} MiB to load and try."
    return bytes(msgpack.packb([problem, None]))


if __name__ == "__main__":
    os.nice(10)
    with Connection(int(sys.argv[1])) as pipe, contextlib.suppress(EOFError, OSError):
        while True:
            pipe.send_bytes(_in_child(pipe, *msgpack.unpackb(pipe.recv_bytes())))
    os._exit(0)  # the owner is waiting, and there is nothing to tidy
