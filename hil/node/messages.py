"""All that crosses the link. The rig asks and the node answers; no message arms, resets or sets a limit."""

import ipaddress
from typing import NamedTuple, Self
from urllib.parse import urlsplit

import msgpack
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, ValidationError

from hil.errors import BadInput
from policies.policy import SIZE_MAX_BYTES

FORMAT_VERSION = 1
DEFAULT_PORT = 5570
BATCH_MAX_BYTES = 2**20
# Twice the largest policy, so that an oversized one still arrives and is refused with its reason.
MESSAGE_MAX_BYTES = 2 * SIZE_MAX_BYTES


class BadMessage(Exception):
    pass


class _Message(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", frozen=True)
    format: int = FORMAT_VERSION

    def pack(self) -> bytes:
        return bytes(msgpack.packb(self.model_dump()))

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        try:
            fields = msgpack.unpackb(data, max_array_len=0, max_map_len=32)
            if (version := fields["format"]) != FORMAT_VERSION:
                raise BadMessage(
                    f"link format {version!r:.20}, not {FORMAT_VERSION}; install the same hil on both sides"
                )
            return cls.model_validate(fields)
        except (ValueError, KeyError, TypeError, ValidationError):
            raise BadMessage("not a hil message") from None


class Offer(_Message):
    """Transitions of one run, numbered from `first`. Offering them again does no harm."""

    rig: str = Field(max_length=2**16)  # from `describe`
    run: str = Field(pattern=r"^[\w.:+-]{1,100}$")
    first: NonNegativeInt
    rows: bytes
    last: bool = False  # the run has no more, so a checkpoint is welcome
    wants_candidate: bool = False
    seen: str = Field(default="", max_length=64)  # the newest policy that the rig has been sent
    verdict: str = Field(default="", max_length=2000)  # why the last one was refused, if it was


class Receipt(_Message):
    """`received` is where the next offer must start. It falls back to `saved` if the node is killed."""

    received: NonNegativeInt = 0
    saved: NonNegativeInt = 0
    behind: NonNegativeInt = 0  # transitions that the learner has not caught up with
    policy: bytes = b""  # the newest one that explores, unless the rig has seen it
    candidate: bytes = b""  # the same without exploration, if it was asked for
    refusal: str = Field(default="", max_length=2000)


class Address(NamedTuple):
    endpoint: str
    local: bool


def parse_address(text: str) -> Address:
    """From HOST:PORT, tcp://HOST:PORT, HOST, PORT or ipc://PATH."""
    text = text.strip()
    if text.startswith("ipc://"):
        return Address(text, local=True)
    try:
        url = urlsplit(text if "://" in text else f"tcp://{':' * text.isdigit()}{text}")
        host, port = url.hostname or "localhost", DEFAULT_PORT if url.port is None else url.port
        if url.scheme != "tcp" or url.path.strip("/") or not text or not port:
            raise ValueError
    except ValueError:
        raise BadInput(
            f"{text!r} is not an address. Write HOST:PORT, as in 127.0.0.1:{DEFAULT_PORT}."
        ) from None
    host = {"localhost": "127.0.0.1", "*": "0.0.0.0"}.get(host, host)
    try:
        local = ipaddress.ip_address(host).is_loopback
    except ValueError:
        local = False
    return Address(f"tcp://[{host}]:{port}" if ":" in host else f"tcp://{host}:{port}", local)
