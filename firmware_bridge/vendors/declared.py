"""Facts about a drive that its protocol cannot read, so that the rig file has to state them."""

from collections.abc import Callable, Hashable, Sequence
from pathlib import Path

from firmware_bridge.drives import Finding
from firmware_bridge.errors import SetupError
from firmware_bridge.protocol import DriveSettings, Positive

FILE_MAX_BYTES = 10_000_000
# For the emulator only, and near that of the bundled machines, so that their current limits suit it.
PLACEHOLDER_NM_PER_A = 2.5


class Declared(DriveSettings):
    timeout_s: Positive | None = None
    torque_max_nm: Positive | None = None
    speed_max_rad_s: Positive | None = None


def undeclared(name: str, settings: DriveSettings, keys: Sequence[str]) -> str:
    """A sentence that asks for those of `keys` that are missing; empty if none is."""
    missing = [key for key in keys if getattr(settings, key) is None]
    return f"Set {' and '.join(missing)} under [link.drives.{name}]" if missing else ""


def check_declared(name: str, settings: DriveSettings, keys: Sequence[str], emulated: bool) -> list[Finding]:
    """The emulator shares our placeholders, so only a real drive is refused."""
    if not (advice := undeclared(name, settings, keys)):
        return []
    if emulated:
        return [Finding("declared", True, f"enough for the emulator. {advice} for a real drive")]
    return [Finding("declared", False, f"hil cannot read everything from this drive. {advice}.")]


def lowest(*limits: float | None) -> float | None:
    return min((limit for limit in limits if limit is not None), default=None)


def check_distinct(names: Sequence[str], addresses: Sequence[Hashable], key: str) -> None:
    for drive, address in enumerate(addresses):
        if (first := addresses.index(address)) < drive:
            raise SetupError(
                f"link.drives.{names[drive]}.{key}: {names[first]} has the same. Give each drive its own."
            )


def read_text(path: Path, key: str) -> str:
    """Names and numbers in these files are ASCII, so a comment in another code page does no harm."""
    try:
        if not path.is_file():
            raise SetupError(f"{key}: there is no file {path}. A relative path starts at the rig file.")
        if path.stat().st_size > FILE_MAX_BYTES:
            raise SetupError(f"{key}: {path} is over {FILE_MAX_BYTES // 10**6} MB. Is it the right file?")
        return path.read_text("utf-8-sig", "replace")
    except OSError as error:
        raise SetupError(f"{key}: cannot read {path}: {error.strerror}.") from None


def template(link: str, drive: Callable[[int], str]) -> Callable[[Sequence[str]], str]:
    """What `hil init` writes: the `[link]` table, and a table for each drive by its position."""
    sign = "sign = 1  # -1 if `hil jog` turns it the wrong way"

    def write(names: Sequence[str]) -> str:
        tables = [f"[link.drives.{name}]\n{sign}\n{drive(at).strip()}" for at, name in enumerate(names)]
        return "\n\n".join([f"[link]\n{link.strip()}", *tables]) + "\n"

    return write
