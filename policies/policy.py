"""A policy: one ONNX file whose metadata says which rig it fits, how far it may act and its origin."""

import hashlib
import json
import math
from pathlib import Path
from typing import Annotated, Any, Self

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from policies.errors import BadPolicyFile

FORMAT_VERSION = 1
SIZE_MAX_BYTES = 8 * 2**20
METADATA_MAX_BYTES = 2**18
METADATA_KEY = "hil"
_METADATA_PROPS_FIELD = 14


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Signature(_Frozen):
    """All that a policy assumes about its rig."""

    rig: str
    observation: tuple[tuple[str, str], ...]  # (name, unit)
    levels: tuple[tuple[str, tuple[str, ...]], ...]  # (level, its output names)
    hold_s: float
    gains: dict[str, float]

    @property
    def level_sizes(self) -> tuple[int, ...]:
        return tuple(len(outputs) for _, outputs in self.levels)

    def differences(self, other: "Signature") -> list[str]:
        """Each difference as "what: ours, not theirs". Of another kind of rig, no more is said."""
        if self.rig != other.rig:
            return [f"rig: {self.rig}, not {other.rig}"]
        found = []
        if self.observation != other.observation:
            ours, theirs = (", ".join(f"{n} [{unit}]" for n, unit in s.observation) for s in (self, other))
            found.append(f"observation: ({ours}), not ({theirs})")
        if self.levels != other.levels:
            ours, theirs = (", ".join(f"{n} [{' '.join(out)}]" for n, out in s.levels) for s in (self, other))
            found.append(f"levels: ({ours}), not ({theirs})")
        if not math.isclose(self.hold_s, other.hold_s):
            found.append(f"hold_s: {self.hold_s:.10g}, not {other.hold_s:.10g}")
        for name in self.gains | other.gains:
            gains = self.gains.get(name, math.nan), other.gains.get(name, math.nan)
            if not math.isclose(*gains):
                ours, theirs = ("absent" if math.isnan(gain) else f"{gain:.10g}" for gain in gains)
                found.append(f"base gain {name}: {ours}, not {theirs}")
        return found


class Bounds(_Frozen):
    """Per level, the residual's reach: a share of the base output if relative, else of the level's range."""

    beta: tuple[Annotated[float, Field(ge=0)], ...]
    relative: tuple[bool, ...]


class TrainingRange(_Frozen):
    """The lowest and highest value of each observation met in training."""

    low: tuple[float, ...]
    high: tuple[float, ...]


class Probe(_Frozen):
    """A test vector. Base, noise and residual hold all levels' outputs in order."""

    observation: tuple[float, ...]
    base: tuple[float, ...]
    noise: tuple[float, ...]
    residual: tuple[float, ...]


class Normalisation(_Frozen):
    """Of the observation, then the bases. It is folded into the weights, and listed to unfold them."""

    mean: tuple[float, ...]
    std: tuple[Annotated[float, Field(gt=0)], ...]


class Metadata(_Frozen):
    format: int = FORMAT_VERSION
    signature: Signature
    bounds: Bounds
    exploring: bool
    training_range: TrainingRange | None
    test_vectors: tuple[Probe, ...] = Field(min_length=1)
    normalisation: Normalisation | None
    provenance: dict[str, Any]

    @model_validator(mode="after")
    def _sizes_agree(self) -> Self:
        observed, sizes = len(self.signature.observation), self.signature.level_sizes
        if not len(self.bounds.beta) == len(self.bounds.relative) == len(sizes):
            raise ValueError(f"bounds are needed for each of {len(sizes)} levels")
        if (seen := self.training_range) and not len(seen.low) == len(seen.high) == observed:
            raise ValueError(f"a training range is needed for each of {observed} observations")
        for probe in self.test_vectors:
            lengths = {len(probe.base), len(probe.noise), len(probe.residual)}
            if len(probe.observation) != observed or lengths != {sum(sizes)}:
                raise ValueError("a test vector does not fit the signature")
        return self


class Policy:
    """The file's bytes and metadata. Loading one neither builds nor runs its graph."""

    def __init__(self, data: bytes, metadata: Metadata) -> None:
        self.data = data
        self.sha256 = hashlib.sha256(data).hexdigest()
        self.id = self.sha256[:12]
        self.metadata = metadata
        self.signature = metadata.signature
        self.bounds = metadata.bounds
        self.exploring = metadata.exploring
        self.training_range = metadata.training_range
        self.test_vectors = metadata.test_vectors
        self.provenance = metadata.provenance

    def __repr__(self) -> str:
        return f"Policy({self.id})"

    @classmethod
    def load(cls, path: Path | str) -> "Policy":
        return cls.from_bytes(read_model(path), str(path))

    @classmethod
    def from_bytes(cls, data: bytes, name: str = "the model") -> "Policy":
        text = metadata_text(data, name)
        if text is None:
            raise BadPolicyFile(
                f"{name} has no hil metadata. If it is an ONNX model that maps the observation to the "
                "residuals, add it with `hil policy import`."
            )
        try:
            if len(text) > METADATA_MAX_BYTES:
                raise ValueError(f"more than {METADATA_MAX_BYTES} bytes")
            if (version := json.loads(text)["format"]) != FORMAT_VERSION:
                raise BadPolicyFile(
                    f"{name} has policy format {version}, and this hil reads format {FORMAT_VERSION}. "
                    "Install the same version of hil here and where it was trained."
                )
            return cls(data, Metadata.model_validate_json(text))
        except ValidationError as error:
            first = error.errors()[0]
            cause = f"{'.'.join(map(str, first['loc']))} {first['msg']}".strip()
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            cause = str(error)
        raise BadPolicyFile(f"{name} has damaged metadata ({cause}). Export it again.")


def read_model(path: Path | str) -> bytes:
    """At most one byte more than a policy may hold, so that a huge file is refused quickly."""
    try:
        with open(path, "rb") as file:
            return file.read(SIZE_MAX_BYTES + 1)
    except OSError as error:
        raise BadPolicyFile(f"Cannot read the policy {path}: {error.strerror}.") from None


def metadata_text(data: bytes, name: str) -> bytes | None:
    """Our entry in the model's metadata, read without the slow import of onnx."""
    if len(data) > SIZE_MAX_BYTES:
        raise BadPolicyFile(f"{name} is over the limit of {SIZE_MAX_BYTES >> 20} MiB. Use a smaller network.")
    if data.startswith((b"\x80", b"PK\x03\x04")):
        raise BadPolicyFile(f"{name} is a pickle or zip archive, which hil never opens. Export it to ONNX.")
    try:
        fields = _fields(data)
        entries = [dict(_fields(value)) for number, value in fields if number == _METADATA_PROPS_FIELD]
    except DecodeError:
        fields = []
    if not fields:
        raise BadPolicyFile(f"{name} is not an ONNX model, or is cut short. Copy or export it again.")
    return next((entry.get(2) for entry in entries if entry.get(1) == METADATA_KEY.encode()), None)


def _fields(message: bytes) -> list[tuple[int, bytes]]:
    fields: Any = UnknownFieldSet(Empty.FromString(message))
    return [(field.field_number, field.data) for field in fields if isinstance(field.data, bytes)]
