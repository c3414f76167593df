"""VESC packets in a byte stream. A frame's id is the packet number, and its data the rest of the payload."""

from binascii import crc_hqx

from firmware_bridge.links.framing import Framing
from firmware_bridge.links.link import Frame
from firmware_bridge.vendors.vesc import packets
from firmware_bridge.vendors.vesc.packets import GET_VALUES, GET_VALUES_SELECTIVE

SHORT, LONG, END = 2, 3, 3
# Nothing is escaped, so noise can look like the start of a long frame and hold up all behind it.
# Waiting only for packets that we know, at their possible sizes, makes that rare and brief.
PAYLOAD_MAX = {
    packets.FW_VERSION: 128,
    packets.GET_VALUES: 128,
    packets.SET_CURRENT: 5,
    packets.GET_MCCONF: packets.PAYLOAD_MAX,
    packets.GET_APPCONF: packets.PAYLOAD_MAX,
    packets.ALIVE: 1,
    packets.FORWARD_CAN: 8,
    packets.GET_VALUES_SELECTIVE: 128,
    packets.GET_MCCONF_TEMP: 128,
}


class VescFraming(Framing):
    def __init__(self) -> None:
        self._unfinished = b""

    def encode(self, frame_id: int, data: bytes) -> bytes:
        payload = bytes((frame_id & 0xFF,)) + data
        size = len(payload)
        head = bytes((SHORT, size)) if size < 256 else bytes((LONG, size >> 8, size & 0xFF))
        return head + payload + crc_hqx(payload, 0).to_bytes(2) + b"\x03"

    def decode(self, chunk: bytes) -> list[Frame]:
        stream = self._unfinished + chunk
        frames, at, total = [], 0, len(stream)
        while total - at >= 4:
            if stream[at] == SHORT:
                start, size, least = at + 2, stream[at + 1], 1
            elif stream[at] == LONG:
                start, size, least = at + 3, stream[at + 1] << 8 | stream[at + 2], 256
            else:
                start, size, least = at, 0, 1
            if least <= size <= PAYLOAD_MAX.get(stream[start], 0):
                end = start + size
                if end + 3 > total:
                    break
                if stream[end + 2] == END and not crc_hqx(stream[start : end + 2], 0):
                    frames.append(_frame(stream[start], stream[start + 1 : end]))
                    at = end + 3
                    continue
            at += 1
            self.garbled += 1
        self._unfinished = stream[at:]
        return frames


def _frame(packet: int, data: bytes) -> Frame:
    if packet in (GET_VALUES, GET_VALUES_SELECTIVE):
        mask, start = packets.fields_in(packet, data)
        offset = packets.offset_of("unit", mask)
        if offset is not None and start + offset < len(data):
            return packets.reply_id(packet, data[start + offset]), data
    return packet, data
