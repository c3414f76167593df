"""Blocking access to a drive's dictionary, for set-up: the `canopen` package on our link, with no thread."""

import struct
from contextlib import suppress
from typing import Any, cast

from canopen import ObjectDictionary
from canopen.sdo.client import SdoClient
from canopen.sdo.exceptions import SdoAbortedError, SdoCommunicationError

from firmware_bridge.errors import LinkError, SetupError
from firmware_bridge.host import WireDrives
from firmware_bridge.vendors.cia402.profile import DEVICE_NAME, SDO_REPLY, SDO_REQUEST, Entry

ABORT = 0x80
# By the top three bits of a request, those of its reply: a segment or a start, of a write or a read.
REPLY_KINDS = {0: 1, 1: 3, 2: 2, 3: 0}
NAME_MAX_BYTES = 64


class Declined(SetupError):
    """The drive aborted a transfer."""


class Dictionary:
    def __init__(self, drives: WireDrives, node: int) -> None:
        self._drives = drives
        self._client = SdoClient(SDO_REQUEST + node, SDO_REPLY + node, ObjectDictionary())
        self._client.network = cast(Any, self)

    def send_message(self, frame_id: int, request: Any) -> None:
        """The client's view of the network. The reply is queued for it before this returns."""
        sent, kind = bytes(request), request[0] >> 5
        if sent[0] == ABORT:
            self._drives.transmit([(frame_id, sent)])
            return

        def answers(reply: bytes) -> bool:
            same_object = kind in (0, 3) or reply[1:4] == sent[1:4]
            return (
                len(reply) == 8 and same_object and (reply[0] == ABORT or reply[0] >> 5 == REPLY_KINDS[kind])
            )

        reply_id = self._client.tx_cobid
        self._client.on_response(reply_id, self._drives.ask([(frame_id, sent)], reply_id, answers), 0.0)

    def read(self, entry: Entry) -> int:
        # Some drives answer with four bytes whatever the type.
        data = self._upload(entry, 4).ljust(4, b"\0")
        return int(struct.unpack_from(f"<{entry.code}", data)[0])

    def read_optional(self, entry: Entry) -> int | None:
        try:
            return self.read(entry)
        except Declined:
            return None

    def has(self, entry: Entry) -> bool:
        try:
            self._upload(entry, 4)
        except Declined:
            return False
        return True

    def name(self) -> bytes:
        try:
            return self._upload(DEVICE_NAME, NAME_MAX_BYTES).rstrip(b"\0")
        except Declined:
            return b""

    def write(self, entry: Entry, value: int) -> None:
        try:
            self._client.download(entry.address, entry.subindex, struct.pack(f"<{entry.code}", value))
        except SdoAbortedError as error:
            raise Declined(f"it refuses {value:#x} in {entry}: {error}.") from None
        except SdoCommunicationError as error:
            raise LinkError(f"writing {entry} failed: {error}. Is another master on the bus?") from None

    def write_optional(self, entry: Entry, value: int) -> bool:
        """True if the drive takes the value, and reads it back."""
        with suppress(Declined):  # a read-only object may hold the value already
            self.write(entry, value)
        return self.read_optional(entry) == value

    def _upload(self, entry: Entry, most: int) -> bytes:
        try:
            with self._client.open(entry.address, entry.subindex, buffering=0) as stream:
                data = b""
                while len(data) < most and (segment := stream.read(7)):
                    data += segment
                return data
        except SdoAbortedError as error:
            raise Declined(f"it cannot give {entry}: {error}.") from None
        except SdoCommunicationError as error:
            raise LinkError(f"reading {entry} failed: {error}. Is another master on the bus?") from None
