"""An induction machine's equivalent circuit, estimated from its nameplate.

The circuit draws the rated current at the rated power factor, and gives the rated torque at the rated slip.
What a nameplate does not say is assumed: how the losses divide, and that both leakages are equal.
"""

from collections.abc import Mapping
from math import pi, sqrt
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from hil.tables import Origin, Tree, merge, validate
from safety.limits import Number, Positive, Table

# Of the losses in the stator, the share in its windings; the rest is in the iron.
COPPER_SHARE = 0.6
SLIP_MAX = 0.2
EFFICIENCY_MIN = 0.4


class Nameplate(Table):
    """Line voltage and line current are RMS values, and belong to the same connection, star or delta."""

    power_kw: Positive
    voltage_v: Positive
    current_a: Positive
    frequency_hz: Positive
    speed_rpm: Positive
    power_factor: Annotated[Number, Field(gt=0, lt=1)]
    starting_current_ratio: Annotated[Number, Field(ge=2, le=20)] = 7.0

    @model_validator(mode="after")
    def _describes_a_machine(self) -> Self:
        self.circuit()
        return self

    def circuit(self) -> dict[str, float]:
        """The values of a `Machine`, per phase of the equivalent star."""
        pole_pairs = 60 * self.frequency_hz // self.speed_rpm
        slip = 1 - self.speed_rpm * pole_pairs / (60 * self.frequency_hz)
        if not 0 < slip <= SLIP_MAX:
            raise ValueError("speed_rpm must be the speed at rated load, a little below a synchronous speed")
        voltage, omega = self.voltage_v / sqrt(3), 2 * pi * self.frequency_hz
        current = self.current_a * complex(self.power_factor, -sqrt(1 - self.power_factor**2))
        drawn_w, shaft_w = 3 * voltage * current.real, 1000 * self.power_kw
        stator_loss_w = drawn_w - shaft_w / (1 - slip)
        if stator_loss_w <= 0 or shaft_w < EFFICIENCY_MIN * drawn_w:
            raise ValueError(
                f"these values give an efficiency of {shaft_w / drawn_w:.0%}. Check their units, and that "
                "voltage_v and current_a are both for star or both for delta"
            )
        rs = COPPER_SHARE * stator_loss_w / (3 * self.current_a**2)
        leakage = 0.5 * voltage / (self.starting_current_ratio * self.current_a)
        emf = voltage - current * complex(rs, leakage)
        rm = 3 * abs(emf) ** 2 / ((1 - COPPER_SHARE) * stator_loss_w)

        # What the iron leaves of the admittance is the rotor branch, Rr/s + jX, beside the magnetising one.
        admittance = current / emf - 1 / rm
        spare = 1 - (2 * admittance.real * leakage) ** 2
        rotor = complex((1 + sqrt(max(spare, 0))) / (2 * admittance.real), leakage)
        magnetising = (1 / rotor - admittance).imag
        if spare < 0 or magnetising <= 0:
            raise ValueError("power_factor is too high for this starting_current_ratio; check both")
        lm = 1 / (magnetising * omega)
        return {
            "rs_ohm": rs,
            "rr_ohm": slip * rotor.real,
            "rm_ohm": rm,
            "lm_h": lm,
            "ls_h": lm + leakage / omega,
            "lr_h": lm + leakage / omega,
            "pole_pairs": pole_pairs,
            "flux_max_vs": sqrt(2) * abs(emf / rotor) * rotor.real / omega,
        }


def with_circuits(layer: Mapping[str, Any], plates: Tree, origin: Origin, prefix: str = "") -> Tree:
    """One layer of a rig file, with each `nameplate` table replaced by the values that follow from it.

    Values beside the nameplate win over it, and it wins over the layers below. A part of a plate amends the
    last whole one, which `plates` keeps.
    """
    tree = {
        key: with_circuits(value, plates, origin, f"{prefix}{key}.") if isinstance(value, Mapping) else value
        for key, value in layer.items()
        if key != "nameplate"
    }
    if "nameplate" not in layer:
        return tree
    plate = layer["nameplate"]
    required = {key for key, field in Nameplate.model_fields.items() if field.is_required()}
    amends = isinstance(plate, Mapping) and not required <= plate.keys()
    plates[prefix] = merge(plates.get(prefix, {}) if amends else {}, {"plate": plate, "beside": tree})
    circuit = validate(Nameplate, plates[prefix]["plate"], origin, f"{prefix}nameplate.").circuit()
    return merge(circuit, plates[prefix]["beside"])
