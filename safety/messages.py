"""What travels to and from the operator: msgpack over ZeroMQ, on Unix sockets in one private folder.

Two sockets carry a request `{v, id, op, ...}` and its reply `{id, ok, ...}`. Stops have one to themselves, so
that nothing can queue ahead of a stop.
"""

from typing import Any

VERSION = 1
# An order that has not been taken up by then is void, so that it cannot act on a rig that has moved on.
VALID_S = 2.0

Message = dict[str, Any]

STOP_BYTES_MAX = 4096
CONTROL_BYTES_MAX = 9 << 20  # room for a policy's weights


def address(folder: object, name: str) -> str:
    """`name` is one of stop, control, record and live."""
    return f"ipc://{folder}/{name}"
