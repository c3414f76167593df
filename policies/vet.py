"""Vets a model in a disposable process with capped time and memory, before anything else may build it."""

import os
import subprocess
import sys
from multiprocessing import Pipe
from types import TracebackType
from typing import Any, NamedTuple, Self

import msgpack

from policies.errors import BadPolicyFile, PolicyError
from policies.policy import Bounds, Policy, Signature, metadata_text

CPU_MAX_S = 5
MEMORY_MAX_BYTES = 512 * 2**20


class Vetted(NamedTuple):
    policy: Policy
    graph_key: str
    latency_s: float  # CPU time of one pass through all levels, with warm caches


class Vetter:
    """Keeps one process with the libraries loaded, which forks a fresh child for each model."""

    def __init__(self, cpu_max_s: int = CPU_MAX_S) -> None:
        self._cpu_max_s = cpu_max_s
        self._pipe, theirs = Pipe()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "policies.vet_worker", str(theirs.fileno())],
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            start_new_session=True,  # out of Ctrl-C's reach; it ends when the pipe closes
            env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
        )
        theirs.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        self.close()

    def close(self) -> None:
        self._pipe.close()
        self._process.wait()

    def vet(self, data: bytes, signature: Signature, latency_max_s: float, name: str = "The model") -> Vetted:
        """Raises with the reason unless the policy fits the rig, is well behaved and is quick enough."""
        policy = Policy.from_bytes(data, name)
        if differences := policy.signature.differences(signature):
            raise PolicyError(f"{name} was made for {'; '.join(differences)}. Train one for this rig.")
        graph_key, latency_s = self._ask(name, "examine", data)
        if latency_s > latency_max_s:
            raise PolicyError(
                f"{name} takes {latency_s * 1e6:.0f} µs, and the tick has room for "
                f"{latency_max_s * 1e6:.0f} µs. Use a smaller network or a lower rate."
            )
        return Vetted(policy, graph_key, latency_s)

    def wrap(
        self, data: bytes, signature: Signature, bounds: Bounds, provenance: dict[str, Any], name: str
    ) -> bytes:
        """`policies.flat.wrap_flat`, under the same caps."""
        metadata_text(data, name)
        wrapped = self._ask(
            name, "wrap", data, signature.model_dump_json(), bounds.model_dump_json(), provenance
        )
        return bytes(wrapped)

    def _ask(self, name: str, job: str, *arguments: object) -> Any:
        try:
            self._pipe.send_bytes(msgpack.packb([self._cpu_max_s, job, arguments]))
            problem, result = msgpack.unpackb(self._pipe.recv_bytes())
        except (EOFError, OSError):
            raise PolicyError(f"{name} could not be vetted: the vetting process has ended.") from None
        if problem:
            raise BadPolicyFile(f"{name} is refused. {problem}")
        return result
