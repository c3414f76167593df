"""What travels between the processes: msgpack over ZeroMQ, on Unix sockets in one private folder.

The loop's socket carries `[kind, body]`. The operator's two carry a request `{v, id, op, ...}` and its reply
`{id, ok, ...}`. Stops have a socket to themselves, so that nothing can queue ahead of one.
"""

from typing import Any

VERSION = 1
# An order that has not been taken up by then is void, so that it cannot act on a rig that has moved on.
VALID_S = 2.0

Message = dict[str, Any]

# To the loop: the sensed record's bytes; a message for whatever runs the actor; the end.
TICK, NOTE, QUIT = 0, 1, 2
# From the loop: the answer record's bytes; the reply to a note; that it is warmed up.
ANSWER, REPLY, READY = 3, 4, 5

STOP_BYTES_MAX = 4096
CONTROL_BYTES_MAX = 9 << 20  # room for a policy's weights
LOOP_BYTES_MAX = CONTROL_BYTES_MAX


def address(folder: object, name: str) -> str:
    """`name` is one of stop, control, loop, record and live."""
    return f"ipc://{folder}/{name}"
