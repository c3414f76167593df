"""Runs a policy level by level on onnxruntime, and swaps its weights without building anything."""

import hashlib
from collections.abc import Callable
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from policies.errors import BadPolicyFile, PolicyError
from policies.policy import Policy, Probe
from policies.stages import split

# Far below any effect on the plant, far above float32 rounding.
TOLERANCE = 1e-3
_ALIGNMENT = 16  # floats: each weight tensor starts on a cache line


class Prepared(NamedTuple):
    """A policy's weights, ready to be copied in. After msgpack, `Prepared(*fields)` rebuilds it."""

    policy_id: str
    graph_key: str
    weights: bytes
    test_inputs: bytes
    test_residual: bytes


def prepare(policy: Policy) -> Prepared:
    """The slow half of a swap, for any process but the loop."""
    model = _parse(policy)
    chunks = []
    for tensor in _weights(model):
        values = numpy_helper.to_array(tensor).ravel()
        chunks += [values.tobytes(), bytes(4 * (-values.size % _ALIGNMENT))]
        tensor.ClearField("raw_data")
        tensor.ClearField("float_data")
    shape = len(policy.signature.observation), policy.signature.level_sizes, str(model.opset_import)
    key = hashlib.sha256(repr(shape).encode() + model.graph.SerializeToString(deterministic=True))
    return Prepared(policy.id, key.hexdigest()[:16], b"".join(chunks), *_packed(policy.test_vectors[0]))


class Actor:
    """Fill `observation`, then for each level in order its part of `base` and `noise`, and call `run`.

    The level's part of `residual` is then valid. `spans[level]` is that part. The buffers are float32, and
    stay where they are for the actor's life.
    """

    def __init__(self, policy: Policy) -> None:
        self._loaded = prepare(policy)
        self.graph_key = self._loaded.graph_key
        observed, sizes = len(policy.signature.observation), policy.signature.level_sizes
        self.spans = [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]
        self._signals = np.zeros(observed + 3 * sum(sizes), np.float32)
        self._inputs = self._signals[: -sum(sizes)].data.cast("B")
        self.observation = self._signals[:observed]
        self.base, self.noise, self.residual = self._signals[observed:].reshape(3, -1)
        self._calls: list[Callable[[], None]] = [lambda: None] * len(sizes)
        try:
            self._build(policy)
            agrees = all(self._reproduces(*_packed(probe)) for probe in policy.test_vectors)
        except PolicyError:
            raise
        except Exception as error:  # onnxruntime's errors share no narrower base class
            raise BadPolicyFile(f"onnxruntime cannot run policy {policy.id}: {error}") from None
        if not agrees:
            raise BadPolicyFile(f"Policy {policy.id} does not reproduce its test vectors. Export it again.")

    @property
    def policy_id(self) -> str:
        return self._loaded.policy_id

    def run(self, level: int) -> None:
        self._calls[level]()

    def load_weights(self, prepared: Prepared) -> None:
        """Becomes another policy of the same graph, or raises and stays as it was. The buffers are kept."""
        if prepared.graph_key != self.graph_key or len(prepared.weights) != len(self._weight_bytes):
            raise PolicyError(f"Policy {prepared.policy_id} has another graph than the one that is loaded.")
        self._weight_bytes[:] = prepared.weights
        if not self._reproduces(prepared.test_inputs, prepared.test_residual):
            self._weight_bytes[:] = self._loaded.weights
            raise PolicyError(f"Policy {prepared.policy_id} does not reproduce its test vector.")
        self._loaded = prepared

    def _reproduces(self, inputs: bytes, residual: bytes) -> bool:
        saved = self._signals.copy()
        self._inputs[:] = inputs
        for call in self._calls:
            call()
        pairs = zip(self.residual.tolist(), memoryview(residual).cast("f"), strict=True)
        self._signals[:] = saved
        return all(abs(got - expected) <= TOLERANCE for got, expected in pairs)

    def _build(self, policy: Policy) -> None:
        model = _parse(policy)
        spare = np.zeros(len(self._loaded.weights) // 4 + _ALIGNMENT, np.float32)
        memory = spare[-spare.ctypes.data // 4 % _ALIGNMENT :][: len(spare) - _ALIGNMENT]
        self._weight_bytes = memory.data.cast("B")
        self._weight_bytes[:] = self._loaded.weights
        buffers: dict[str, NDArray[Any]] = {"observation": self.observation[None]}
        for kind, signal in (("base", self.base), ("noise", self.noise), ("residual", self.residual)):
            buffers |= {f"{kind}_{k}": signal[None, span] for k, span in enumerate(self.spans)}
        for tensor in _weights(model):
            size = int(np.prod(tensor.dims))
            buffers[tensor.name] = memory[:size].reshape(tensor.dims)
            memory = memory[size + -size % _ALIGNMENT :]

        # onnxruntime borrows all of these, so they must live as long as the sessions.
        self._borrowed: list[object] = [buffers]

        def borrow(name: str) -> Any:
            self._borrowed.append(onnxruntime.OrtValue.ortvalue_from_numpy(buffers[name]))
            return self._borrowed[-1]

        for level, piece in split(model, policy.signature):
            options = session_options()
            for tensor in _weights(piece):
                options.add_initializer(tensor.name, borrow(tensor.name))
            session = onnxruntime.InferenceSession(
                piece.SerializeToString(), options, ["CPUExecutionProvider"]
            )
            binding = session.io_binding()
            for value in piece.graph.input:
                binding.bind_ortvalue_input(value.name, borrow(value.name))
            for value in piece.graph.output:
                declared = value.type.tensor_type
                dtype = helper.tensor_dtype_to_np_dtype(declared.elem_type)
                buffers.setdefault(value.name, np.zeros([d.dim_value for d in declared.shape.dim], dtype))
                binding.bind_ortvalue_output(value.name, borrow(value.name))
            self._borrowed += [session, binding]
            # The Python wrapper of this call takes ten times as long as the network.
            run = session._sess.run_with_iobinding
            self._calls[level] = partial(run, binding._iobinding, onnxruntime.RunOptions())


def session_options() -> Any:
    """One thread that never spins, and no private copy of any weight."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.disable_prepacking", "1")
    return options


def _parse(policy: Policy) -> onnx.ModelProto:
    try:
        model = onnx.load_from_string(policy.data)
    except Exception as error:
        raise BadPolicyFile(f"Policy {policy.id} is damaged ({error}). Copy or export it again.") from None
    if any(tensor.data_location == onnx.TensorProto.EXTERNAL for tensor in model.graph.initializer):
        raise BadPolicyFile(f"Policy {policy.id} keeps weights in another file. Export it as one file.")
    return model


def _weights(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    return [tensor for tensor in model.graph.initializer if tensor.data_type == onnx.TensorProto.FLOAT]


def _packed(probe: Probe) -> tuple[bytes, bytes]:
    inputs = np.array(probe.observation + probe.base + probe.noise, np.float32)
    return inputs.tobytes(), np.array(probe.residual, np.float32).tobytes()
