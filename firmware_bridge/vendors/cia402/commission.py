"""Sets one drive up for torque control over SDO, and reads back what it then holds."""

import math
from collections.abc import Sequence
from contextlib import suppress

from firmware_bridge.drives import Demands, Finding
from firmware_bridge.errors import LinkError, SetupError
from firmware_bridge.host import WireDrives
from firmware_bridge.preflight import Ratings
from firmware_bridge.vendors.cia402 import profile
from firmware_bridge.vendors.cia402.eds import advice_without
from firmware_bridge.vendors.cia402.profile import PDO_COUNT, PDO_ID_STEP, PDO_NO_REMOTE, PDO_OFF, Entry
from firmware_bridge.vendors.cia402.sdo import Declined, Dictionary
from firmware_bridge.vendors.cia402.settings import SCALE_KEYS, Cia402Drive
from firmware_bridge.vendors.declared import check_declared, lowest

FAULT_ON_LOSS = 1
SHORTEST_TIMEOUT_S = 0.1
SETTLE_S = 0.02


class Commissioning:
    def __init__(self, drives: WireDrives, name: str, node: int, settings: Cia402Drive) -> None:
        self._drives, self._name, self._node, self._settings = drives, name, node, settings
        self._table = f"link.drives.{name}"
        self._dictionary = Dictionary(drives, node)
        self.rated_torque_nm = self.rated_current_a = 0.0
        self.has_error_code = False

    def prepare(self) -> None:
        """Disable the drive, stop its PDOs, and read its scales."""
        dictionary, settings = self._dictionary, self._settings
        self._command(profile.PRE_OPERATIONAL)
        dictionary.write(profile.CONTROLWORD, profile.DISABLE_VOLTAGE)
        error_code = dictionary.read_optional(profile.ERROR_CODE)
        self.has_error_code = error_code is not None
        if error_code == profile.HEARTBEAT_LOST:
            self._clear_lost_heartbeat()
        try:
            dictionary.write(profile.TARGET_TORQUE, 0)
            self.rated_torque_nm = settings.rated_torque_nm or dictionary.read(profile.RATED_TORQUE) / 1e3
        except Declined as error:
            raise SetupError(f"{error} hil needs a drive with a CiA 402 torque mode.") from None
        if not self.rated_torque_nm:
            raise SetupError(
                f"its {profile.RATED_TORQUE} is 0. Set it, or rated_torque_nm under [{self._table}]."
            )
        wanted = [source.entry for source in (*settings.fast_sources(), *settings.slow_sources())]
        for entry in wanted:
            if not dictionary.has(entry):
                raise SetupError(f"it has no {entry}. {advice_without(entry, self._table)}")
        self.rated_current_a = (dictionary.read_optional(profile.RATED_CURRENT) or 0) / 1e3
        if profile.CURRENT in wanted and not self.rated_current_a:
            entry = profile.RATED_CURRENT
            raise SetupError(f"its {entry} is missing or 0. {advice_without(entry, self._table)}")

    def map_pdos(self, tpdos: Sequence[tuple[Sequence[Entry], int]]) -> None:
        """`tpdos` are the entries of each, and after how many SYNCs it comes. All others are switched off."""
        for communication, first_id, pdos in (
            (profile.RPDO_COMMUNICATION, profile.RPDO, [(profile.COMMAND_MAP, 1)]),
            (profile.TPDO_COMMUNICATION, profile.TPDO, tpdos),
        ):
            for number in range(PDO_COUNT):
                identifier = Entry(communication + number, 1, "I", "PDO identifier")
                stored = self._dictionary.read_optional(identifier)
                if number < len(pdos):
                    self._dictionary.write(identifier, (stored or 0) | PDO_OFF)
                    self._map(communication + number, *pdos[number])
                    frame_id = first_id + number * PDO_ID_STEP + self._node
                    self._dictionary.write(identifier, frame_id | (stored or 0) & PDO_NO_REMOTE)
                elif stored is not None and not stored & PDO_OFF:
                    self._dictionary.write(identifier, stored | PDO_OFF)

    def start(self, demands: Demands, host_node: int) -> Ratings:
        dictionary, settings = self._dictionary, self._settings
        name = dictionary.name()
        emulated = name == profile.EMULATOR_NAME
        findings = [
            self._select_mode(demands.rate_hz),
            *check_declared(self._name, settings, SCALE_KEYS, emulated),
        ]
        timeout_s, advice = self._supervise(demands, host_node)
        torque_share = dictionary.read_optional(profile.MAX_TORQUE)
        current_share = dictionary.read_optional(profile.MAX_CURRENT)
        numbers = "/".join(f"{dictionary.read_optional(entry) or 0:#x}" for entry in profile.IDENTITY)
        self._command(profile.START)
        return Ratings(
            timeout_s,
            advice,
            lowest(
                (1000 if torque_share is None else torque_share) * self.rated_torque_nm / 1e3,
                settings.torque_max_nm,
            ),
            settings.speed_max_rad_s,
            current_share * self.rated_current_a / 1e3 if current_share else None,
            f"{name.decode('latin-1')!a} {numbers}",
            emulated,
            tuple(findings),
        )

    def _command(self, command: int) -> None:
        self._drives.transmit([(profile.NMT, bytes((command, self._node)))])

    def _clear_lost_heartbeat(self) -> None:
        """Every run ends with this fault. Some drives clear it only after a reset of their communication."""
        with suppress(LinkError):
            reset = (profile.NMT, bytes((profile.RESET_COMMUNICATION, self._node)))
            self._drives.ask([reset], profile.HEARTBEAT + self._node, b"\0".__eq__, 2.0, attempts=1)
        for controlword in (profile.DISABLE_VOLTAGE, profile.FAULT_RESET, profile.DISABLE_VOLTAGE):
            self._dictionary.write(profile.CONTROLWORD, controlword)
            self._drives.clock.sleep(SETTLE_S)

    def _map(self, communication: int, entries: Sequence[Entry], every: int) -> None:
        dictionary, index = self._dictionary, communication + profile.MAP_AFTER_COMMUNICATION
        dictionary.write(Entry(communication, 2, "B", "PDO transmission type"), every)
        if communication >= profile.TPDO_COMMUNICATION:
            dictionary.write_optional(Entry(communication, 3, "H", "PDO inhibit time"), 0)
        count = Entry(index, 0, "B", "PDO map")
        try:
            dictionary.write(count, 0)
            for subindex, entry in enumerate(entries, 1):
                dictionary.write(Entry(index, subindex, "I", f"PDO map, for {entry.name}"), entry.mapping)
            dictionary.write(count, len(entries))
        except Declined as error:
            raise SetupError(f"{error} hil needs a drive whose PDOs can be mapped freely.") from None

    def _select_mode(self, rate_hz: float) -> Finding:
        dictionary, wanted = self._dictionary, self._settings.mode
        supported = dictionary.read_optional(profile.SUPPORTED_MODES)
        modes = [
            mode
            for mode, (_, bit) in profile.MODES.items()
            if wanted in (None, mode) and (supported is None or supported & bit)
        ]
        for mode in modes:
            if self._fits(mode, rate_hz) and self._enter(profile.MODES[mode][0]):
                return Finding("mode", True, f"{mode} torque")
        found = (
            f"it does not take {' or '.join(modes)} torque mode at {rate_hz:g} Hz"
            if modes
            else (f"its {profile.SUPPORTED_MODES} has no {wanted or 'cyclic or profile'} torque mode")
        )
        return Finding("mode", False, f"{found}. Check the modes and cycle times in its manual.")

    def _fits(self, mode: str, rate_hz: float) -> bool:
        dictionary = self._dictionary
        if mode == "profile":  # its ramp must not lag: rated torque within a tick
            slope = math.ceil(1000 * rate_hz)
            return (dictionary.read_optional(profile.TORQUE_SLOPE) or 0) >= slope or (
                dictionary.write_optional(profile.TORQUE_SLOPE, slope)
                or not dictionary.has(profile.TORQUE_SLOPE)
            )
        if not dictionary.has(profile.CYCLE_TIME):
            return True
        # In whole milliseconds where possible, since many drives take no other unit.
        exact = [
            e for e in (-3, -4, -5, -2, -1) if 0 < (n := round(10**-e / rate_hz, 6)) <= 255 and n == round(n)
        ]
        exponent = exact[0] if exact else math.ceil(math.log10(1 / rate_hz / 255))
        return dictionary.write_optional(profile.CYCLE_EXPONENT, exponent) and dictionary.write_optional(
            profile.CYCLE_TIME, round(10**-exponent / rate_hz)
        )

    def _enter(self, number: int) -> bool:
        if self._dictionary.write_optional(profile.MODE, number):
            for _ in range(10):
                if self._dictionary.read(profile.ACTUAL_MODE) == number:
                    return True
                self._drives.clock.sleep(SETTLE_S)
        return False

    def _supervise(self, demands: Demands, host_node: int) -> tuple[float | None, str]:
        """Have the drive fault when our heartbeat ends. Returns its time-out, and advice for a wrong one."""
        dictionary, declared_s = self._dictionary, self._settings.timeout_s
        wanted_s = declared_s or max(2 * demands.hold_s, 3 / demands.rate_hz, SHORTEST_TIMEOUT_S)
        milliseconds = min(max(round(wanted_s * 1e3), 1), 0xFFFF)
        dictionary.write_optional(profile.CONSUMED_HEARTBEAT, 0)  # so that it waits for our first heartbeat
        watches = dictionary.write_optional(profile.CONSUMED_HEARTBEAT, host_node << 16 | milliseconds)
        if watches and dictionary.write_optional(profile.ON_LOST_CONNECTION, FAULT_ON_LOSS):
            return milliseconds / 1e3, f"Raise timeout_s under [{self._table}]"
        if watches and dictionary.read_optional(profile.ON_LOST_CONNECTION) == 0:
            return 0.0, f"Set its {profile.ON_LOST_CONNECTION} to 1 with its maker's tool"
        lacking = profile.ON_LOST_CONNECTION if watches else profile.CONSUMED_HEARTBEAT
        return declared_s, (
            f"hil cannot set its {lacking}. Make it drop its torque when the host falls silent, "
            f"then state that time as timeout_s under [{self._table}]"
        )
