"""Changes to a running service, in the supervisor's process: the policy, gains, β and a manual set-point."""

from collections.abc import Callable
from math import inf

import numpy as np

from hil.rigs.rig import Rig
from hil.service.live import configured, live_ranges, out_of_range
from safety.core.codes import State
from safety.core.records import Record, as_floats, field_view
from safety.loop_link import LoopLink
from safety.messages import Message
from safety.requests import Refusal, Request

HISTORY_MAX = 100


class Adjustments:
    """Gains and β glide to new values together, over the blend time, so that the torque has no step."""

    def __init__(
        self, rig: Rig, w: Record, loop: LoopLink, record: Callable[[Message], None], terms: Message
    ) -> None:
        self._rig, self._loop, self._record = rig, loop, record
        keys = {
            "guard": "state authority_cap feedforward_cap speed_share familiar_low familiar_high locked_out fallbacks",
            "follower": "manual rejoin setpoint ticks_to_decision",
            "tick.sensed": "reference",
            "timing": "ticks",  # those finished, and so the number of the first that a change can reach
        }
        self._at = {
            name: field_view(w, f"{part}.{name}") for part, names in keys.items() for name in names.split()
        }
        self._beta, self._gains = (as_floats(w, "tick", "sensed", name) for name in ("beta", "gains"))
        self._own_gains = as_floats(w, "p", "gains")[: len(self._gains)]
        self._level_of = rig.per_output(range(len(rig.kind.levels))).astype(int)
        self._blend_ticks = max(1, round(rig.config.residual.blend_s / rig.period_s))
        self._gain_keys = [f"gains.{name}" for name in rig.gain_values]
        self._beta_keys = [f"beta.{level.name}" for level in rig.kind.levels]
        self._setpoint_keys = [f"setpoint.{output.key}" for output in rig.kind.outputs]
        self.ranges, self._configured = live_ranges(rig), configured(rig)
        self.values = dict(self._configured)
        self._history: list[dict[str, float | None]] = []
        self._admit(terms)
        self._ticks_left = 1
        self.glide()

    @property
    def retuned(self) -> bool:
        """The policy was made for the rig file's gains, so it has no authority under any others."""
        return any(self.values[key] != self._configured[key] for key in self._gain_keys)

    @property
    def manual(self) -> bool:
        return bool(self._at["manual"][0])

    def glide(self) -> None:
        """After each tick."""
        if self._ticks_left:
            for values, target in ((self._beta, self._beta_target), (self._gains, self._gains_target)):
                values[:] = target - (target - values) * (1 - 1 / self._ticks_left)
            self._own_gains[:] = self._gains
            self._ticks_left -= 1

    def _aim(self) -> None:
        allowed = np.array([self.values[key] for key in self._beta_keys])
        self._beta_target = np.minimum(allowed, self.terms["beta"])[self._level_of]
        self._gains_target = np.array([self.values[key] for key in self._gain_keys])
        if (self._beta_target != self._beta).any() or (self._gains_target != self._gains).any():
            self._ticks_left = self._blend_ticks
        self._at["authority_cap"][:] = 0.0 if self.retuned else self.terms["share"]

    def _admit(self, terms: Message) -> None:
        self.terms = terms
        self._at["speed_share"][:] = terms["speed_share"] if terms["speed_share"] < 1 else inf
        self._at["familiar_low"][:], self._at["familiar_high"][:] = terms["low"], terms["high"]
        self._aim()

    def policy(self, request: Request) -> None:
        terms, shape = request.fields["terms"], self._rig.shape
        numbers = np.array([terms["share"], terms["speed_share"], *terms["beta"]], float)
        sizes = len(terms["beta"]), len(np.array(terms["low"], float)), len(np.array(terms["high"], float))
        if (
            not (numbers >= 0).all()
            or terms["share"] > 1
            or sizes != (len(self._beta_keys), *[shape.observations] * 2)
        ):
            raise Refusal("those terms do not fit this rig")
        policy, received = terms["policy"], int(self._at["ticks"][0]) - 1

        def on_reply(reply: Message) -> None:
            if not reply["ok"]:
                request.reply({"ok": False, "reason": reply["reason"]})
                return
            self._admit(terms)
            if request.fields.get("unlock"):
                self._at["locked_out"][:] = self._at["fallbacks"][:] = 0
            tick = int(self._at["ticks"][0])
            about = {key: terms.get(key) for key in ("policy", "sha256", "share", "speed_share", "exploring")}
            self._record({"kind": "policy", **about, "tick": tick})
            request.reply({"policy": policy, "received_tick": received, "tick": tick})

        disarmed = self._at["state"][0] in (State.DISARMED, State.STOPPED)
        note = {"terms": terms, "weights": request.fields["weights"], "disarmed": bool(disarmed)}
        if not self._loop.tell(note, on_reply):
            raise Refusal("the loop is not answering")
        self._at["ticks_to_decision"][:] = 0

    def withdraw_feedforward(self, request: Request) -> Message:
        """It fades out, for the rest of the run."""
        self._at["feedforward_cap"][:] = 0.0
        self._record({"kind": "operator", "action": "withdraw_feedforward"})
        return {}

    def change(self, request: Request) -> Message:
        values = dict(request.fields["values"])
        if problem := out_of_range(values, self.ranges):
            raise Refusal(problem)
        if values.keys() & self._setpoint_keys and self._at["state"][0] != State.RUNNING:
            raise Refusal("a set-point needs a running rig: arm it first")
        self._history = [*self._history[-HISTORY_MAX:], self.current()]
        return self._apply(self.current() | values)

    def revert(self, request: Request) -> Message:
        """Undo the last change."""
        if not self._history:
            raise Refusal("there is no change to revert")
        earlier = self._history.pop()
        # A set-point from before the last arming must not come back to life.
        return self._apply(earlier if self.manual else earlier | dict.fromkeys(self._setpoint_keys))

    def current(self) -> dict[str, float | None]:
        """Each arming goes back to the trace."""
        return self.values if self.manual else self.values | dict.fromkeys(self._setpoint_keys)

    def _apply(self, values: dict[str, float | None]) -> Message:
        before, at = self.current(), self._at
        changed = {key: [before[key], value] for key, value in values.items() if value != before[key]}
        if changed.keys() & self._setpoint_keys:
            wanted = [values[key] for key in self._setpoint_keys]
            manual = any(value is not None for value in wanted)
            held = zip(wanted, at["reference"][0].tolist(), strict=True)
            at["setpoint"][:] = [now if value is None else value for value, now in held]
            at["manual"][:], at["ticks_to_decision"][:], at["rejoin"][:] = manual, 0, 1
        self.values = values
        self._aim()
        self._record({"kind": "change", "changed": changed, "tick": int(at["ticks"][0])})
        return {"changed": changed, "values": values, "retuned": self.retuned and bool(self.terms["policy"])}
