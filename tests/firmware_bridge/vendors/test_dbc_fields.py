"""Our shifts and masks against cantools, and our checksums against crccheck."""

import random

import pytest
from cantools.database.can import Message, Signal
from cantools.database.conversion import BaseConversion
from cantools.database.errors import Error
from crccheck import crc
from hypothesis import given
from hypothesis import strategies as st

from firmware_bridge.vendors.dbc.fields import CHECKSUMS, Field


def random_messages(count, seed):
    rng = random.Random(seed)
    while count:
        size, is_float = rng.randint(1, 8), rng.random() < 0.2
        signal = Signal(
            "X",
            start=rng.randrange(8 * size),
            length=32 if is_float else rng.randint(2, 40),
            byte_order=rng.choice(["little_endian", "big_endian"]),
            is_signed=rng.random() < 0.5,
            conversion=BaseConversion.factory(
                rng.choice([1, 0.1, -0.25]), rng.choice([0, -40]), None, is_float
            ),
        )
        try:
            message = Message(1, "M", size, [signal])
        except Error:  # it does not fit
            continue
        count -= 1
        yield message, rng.randbytes(size)


def test_any_signal_reads_and_writes_as_in_cantools():
    for message, data in random_messages(600, seed=1):
        field = Field.of(message.signals[0], message.length)
        value = message.decode(data)["X"]
        assert field.decode(data) == pytest.approx(value, nan_ok=True)
        if abs(value) < 1e30:
            ours = field.encode(value).to_bytes(message.length, "little")
            assert ours == message.encode({"X": value}, strict=False)


@given(
    st.lists(st.floats(allow_nan=False), min_size=2, max_size=2), st.sampled_from([1.0, -1.0]), st.booleans()
)
def test_s5_torque_keeps_its_sign_and_order_however_large(pair, gain, is_float):
    conversion = BaseConversion.factory(0.1, 0, None, is_float)
    field = Field.of(
        Signal("T", 7, 32 if is_float else 12, "big_endian", True, conversion=conversion), 8, gain
    )
    low, high = sorted(pair)
    sent_low, sent_high, zero = (field.decode(field.encode(x).to_bytes(8, "little")) for x in (low, high, 0))
    assert sent_low <= sent_high
    assert zero == 0
    assert not (low > 0 > sent_low or high < 0 < sent_high)


def test_the_range_that_the_dbc_states_bounds_the_field():
    conversion = BaseConversion.factory(0.1, 0)
    field = Field.of(Signal("T", 0, 16, is_signed=True, conversion=conversion, minimum=-30, maximum=20.3), 2)
    assert field.range == pytest.approx((-30, 20.3))
    assert field.encode(1000) == 203


@pytest.mark.parametrize(
    ("name", "reference"),
    [("crc8-smbus", crc.Crc8Smbus), ("crc8-sae-j1850", crc.Crc8SaeJ1850), ("crc8-autosar", crc.Crc8Autosar)],
)
def test_crcs(name, reference):
    rng = random.Random(2)
    for data in (rng.randbytes(size) for size in range(1, 8) for _ in range(10)):
        assert CHECKSUMS[name](data) == reference.calc(data)


def test_sums():
    assert CHECKSUMS["xor8"](b"\x0f\xff\x01") == 0xF1
    assert CHECKSUMS["sum8"](b"\x0f\xff\x01") == 0x0F
