"""Checks a drive's EDS file, so that an unfit drive is refused before anything is connected."""

import configparser
import io
import logging
from pathlib import Path

from firmware_bridge.can_import import import_can
from firmware_bridge.errors import SetupError
from firmware_bridge.vendors.cia402 import profile
from firmware_bridge.vendors.cia402.settings import Cia402Drive
from firmware_bridge.vendors.declared import read_text


def check_eds(path: Path, node: int, settings: Cia402Drive, table: str) -> None:
    import_can()
    from canopen.objectdictionary import ObjectDictionaryError
    from canopen.objectdictionary.eds import import_eds

    key = f"{table}.eds"
    logging.getLogger("canopen").addHandler(logging.NullHandler())  # it warns of every vendor's quirk
    try:
        dictionary = import_eds(io.StringIO(read_text(path, key)), node)
    except (configparser.Error, ObjectDictionaryError, ValueError, LookupError, TypeError) as error:
        raise SetupError(f"{key}: {path} is not an EDS file: {str(error).splitlines()[0]}") from None

    def lacks(entry: profile.Entry) -> bool:
        return dictionary.get_variable(entry.address, entry.subindex) is None

    needed = [*profile.COMMAND_MAP, *profile.STATUS_MAP, profile.MODE, profile.ACTUAL_MODE]
    if not settings.rated_torque_nm:
        needed.append(profile.RATED_TORQUE)
    if missing := [str(entry) for entry in needed if lacks(entry)]:
        raise SetupError(
            f"{key}: {path.name} lacks {', '.join(missing)}. hil needs a drive with a CiA 402 torque mode."
        )
    for source in (*settings.fast_sources(), *settings.slow_sources()):
        if lacks(source.entry):
            raise SetupError(
                f"{key}: {path.name} lacks {source.entry}. {advice_without(source.entry, table)}"
            )


def advice_without(entry: profile.Entry, table: str) -> str:
    role = {profile.CURRENT: "current", profile.RATED_CURRENT: "current", profile.DC_VOLTAGE: "dc_voltage"}
    if entry in role:
        return f'To run unwatched on that, set without = ["{role[entry]}"] under [{table}].'
    return f"Correct or remove the key that asks for it under [{table}]."
