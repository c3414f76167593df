"""C sources for firmware that speaks hil's protocol."""

from cantools.database.can.c_source import generate

from firmware_bridge.native.messages import DBC, database


def firmware_sources() -> dict[str, str]:
    """By file name."""
    header, source, _, _ = generate(
        database(), "hil", "hil.h", "hil.c", "hil_fuzzer.c", use_float=True, use_round=True
    )
    copied = {path.name: path.read_text() for path in (DBC, DBC.with_name("hil_frame.h"))}
    return {"hil.h": header, "hil.c": source, **copied}
