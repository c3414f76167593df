"""Where today's commands differ from the recorded ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from hil.config import load_config
from hil.errors import BadInput
from hil.home import Home
from hil.lifecycle.selection import find_policy, open_store
from hil.recording.messages import Floats
from hil.recording.run import Column, Run
from hil.replay.player import Player, Ticks
from hil.report import Page, Plot
from hil.report.accumulators import Envelopes
from hil.rigs.rig import Rig
from hil.tables import parse_setting
from policies.policy import Policy

TOLERANCE = 1e-6
# The loop's drive command, and what leads to it. The supervisor's own limits come after.
_COMPARED = ("asked_torque", "asked_flux", "base_command_torque", "base_command_flux", "base", "applied")


@dataclass
class Difference:
    column: Column
    ticks: int = 0
    largest: float = 0.0
    largest_at_s: float = 0.0
    first_tick: int = 0
    first_at_s: float = 0.0


@dataclass
class Replay:
    run: Run
    envelopes: Envelopes
    signals: list[Difference]
    compared_ticks: int = 0
    differing_ticks: int = 0
    # Running ticks whose answer came late, or that follow a gap in the log too closely.
    skipped_ticks: int = 0
    notices: list[str] = field(default_factory=list)

    @property
    def differences(self) -> list[Difference]:
        return [signal for signal in self.signals if signal.ticks]

    @property
    def outcome(self) -> str:
        if not self.compared_ticks:
            return "Nothing to compare: the rig never ran."
        if not self.differing_ticks:
            return f"No difference in {self.compared_ticks:,} ticks."
        return f"Commands differ on {self.differing_ticks:,} of {self.compared_ticks:,} ticks."

    def page(self) -> Page:
        page = Page(f"Replay of {self.run.name}").evidence(self.run.evidence)
        page.banner(self.outcome, " ".join(self.notices), "warn" if self.differing_ticks else "good")
        rows = [[d.column.name, d.ticks, d.first_at_s, d.largest, d.largest_at_s] for d in self.differences]
        if rows:
            page.table(["Signal", "Ticks", "First at (s)", "Largest", "Largest at (s)"], rows)
        line = self.envelopes.line
        for index, signal in enumerate(self.signals):
            if signal.ticks:
                name, unit = signal.column.name, signal.column.unit
                both = Plot(name, "Time (s)", unit).line(*line("recorded", index), "recorded")
                change = Plot("Replayed minus recorded", "Time (s)", unit).line(*line("change", index))
                page.plot(both.line(*line("replayed", index), "replayed"), change)
        return page


def replay(
    run: Run,
    policy: str | None = None,
    rig: str | None = None,
    settings: Sequence[str] = (),
    tolerance: float = TOLERANCE,
) -> Replay:
    """By default with the recorded configuration and policies, so that only changed code shows."""
    if "path" not in run.header:
        raise BadInput(f"{run.name} was not recorded by `hil run`, so it cannot be replayed.")
    try:
        home, recorded_rig = Home(), Rig.restore(run.header)
    except BadInput as error:
        raise BadInput(f"The configuration recorded in {run.name} no longer loads. {error}") from None
    if rig is not None:
        today = Rig(*load_config(rig, settings))
    else:
        today = recorded_rig.changed(dict(map(parse_setting, settings)))
    other = None if policy is None else find_policy(home, today, policy)[0]
    # Naming the policy that ran only says where its file is.
    same = other is not None and other.id == (run.header.get("policy") or {}).get("id")

    def find(policy_id: str) -> Policy:
        return other if other and other.id == policy_id else open_store(home, recorded_rig).get(policy_id)

    player = Player(run, today, find, other, keep_policies=policy is None or same)
    compared = [column for name in _COMPARED for column in run.columns_of(name)]
    indices = [run.columns.index(column) for column in compared]
    result = Replay(run, Envelopes(*run.time_span_s), list(map(Difference, compared)))
    running = run.names.index("running")
    for recorded, replayed, comparable in player.play(
        _adjuster(recorded_rig, today, None if same else other)
    ):
        result.compared_ticks += int(comparable.sum())
        result.skipped_ticks += int(np.sum((recorded[:, running] != 0) & ~comparable))
        if comparable.any():
            tick, time_s = recorded[comparable, :2].T
            before, after = (rows[:, indices][comparable].T for rows in (recorded, replayed))
            _add(result, tick, time_s, before, after, tolerance)

    if stood_in := [policy_id for policy_id, absent in player.stood_in.items() if absent]:
        names = ", ".join(stood_in[:3]) + (f" and {len(stood_in) - 3} more" if len(stood_in) > 3 else "")
        result.notices.append(
            f"Recorded actions stood in for policies that explored or are not in the store: {names}."
        )
    if result.skipped_ticks:
        result.notices.append(
            f"{result.skipped_ticks:,} ticks were answered late or follow a gap, and were not compared."
        )
    if result.differing_ticks:
        result.notices.append(
            "The measurements are the recorded ones: this does not show how the rig would have moved."
        )
    result.notices += run.damage
    return result


def _adjuster(recorded: Rig, today: Rig, other: Policy | None) -> Callable[[Ticks], None]:
    """Gains, β and authority reach the loop with each tick, so a change to them is made in the ticks."""
    gains = np.array(list(today.gain_values.values()))
    new_gains = gains != list(recorded.gain_values.values())
    beta = today.per_output(list(map(min, today.bounds.beta, (other or today).bounds.beta)))
    new_beta = (beta != recorded.per_output(recorded.bounds.beta)) | bool(other)

    def adjust(ticks: Ticks) -> None:
        sensed = ticks["sensed"]
        sensed["gains"][:, new_gains] = gains[new_gains]
        sensed["beta"][:, new_beta] = beta[new_beta]
        if other:
            sensed["authority"] = 1.0

    return adjust


def _add(
    result: Replay, tick: Floats, time_s: Floats, recorded: Floats, replayed: Floats, tolerance: float
) -> None:
    with np.errstate(invalid="ignore"):
        change = replayed - recorded
    equal = (replayed == recorded) | (np.isnan(replayed) & np.isnan(recorded))
    size = np.where(equal, 0.0, np.where(np.isnan(change), np.inf, np.abs(change)))
    differs = size > tolerance
    result.differing_ticks += int(differs.any(axis=0).sum())
    for signal, sizes, where in zip(result.signals, size, differs, strict=True):
        if where.any() and not signal.ticks:
            signal.first_tick, signal.first_at_s = int(tick[where][0]), float(time_s[where][0])
        signal.ticks += int(where.sum())
        if sizes.max() > signal.largest:
            signal.largest, signal.largest_at_s = float(sizes.max()), float(time_s[sizes.argmax()])
    result.envelopes.begin_block(time_s)
    for name, values in (("recorded", recorded), ("replayed", replayed), ("change", change)):
        result.envelopes.add(name, values)
