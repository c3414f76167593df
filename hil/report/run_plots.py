"""The plots of one run: for each output, each level's outputs, each drive, and timing."""

from collections.abc import Sequence

import numpy as np

from hil.recording.messages import Json
from hil.recording.run import Column
from hil.report.digest import SENT_TORQUE, Digest
from hil.report.plot import COLORS, INK, Plot

BLUE, ORANGE, GREEN = COLORS[:3]
_TIME = "Time (s)"


def _over_time(digest: Digest, title: str, unit: str, height: int = 215, log: bool = False) -> Plot:
    plot = Plot(title, _TIME, unit, height=height, x_range=(digest.start_s, digest.end_s), log_y=log)
    time_s, _, ran = digest.envelopes.band("running")
    edges = np.flatnonzero(np.diff(ran == 0, prepend=False, append=False)).reshape(-1, 2)
    if len(edges):
        plot.span(time_s[edges[:, 0]], np.append(time_s, digest.end_s)[edges[:, 1]])
    return plot


def _mark_events(digest: Digest, plot: Plot) -> Plot:
    gaps = [event for event in digest.other_events if event.get("kind") == "gap"]
    if gaps:
        ends = np.array([gap["time_s"] for gap in gaps])
        lengths = np.array([gap["ticks"] for gap in gaps]) / digest.config.get("rate_hz", np.inf)
        plot.span(ends - lengths, ends, "not recorded", ORANGE)
    if digest.intervention_times_s:
        plot.vline(digest.intervention_times_s, "intervention")
    return plot


def tracking(digest: Digest) -> list[Plot]:
    plots, line = [], digest.envelopes.line
    for index, column in enumerate(digest.outputs):
        plot = _over_time(digest, f"{column.label}: reference and measured", column.unit, 260)
        plot.line(*line("reference", index), "reference", INK).line(*line("output", index), "measured", BLUE)
        error = _over_time(digest, f"{column.label}: error", column.unit).line(
            *line("error", index), color=BLUE
        )
        plots += [_mark_events(digest, plot), _mark_events(digest, error)]
    return plots


def level(digest: Digest, index: int, column: Column) -> tuple[Plot, Plot]:
    envelopes = digest.envelopes
    values = _over_time(digest, column.label, column.unit)
    values.line(*envelopes.line("applied", index), "applied", ORANGE).line(
        *envelopes.line("base", index), "base", BLUE
    )
    if envelopes.peak("feedforward", index) > 0:
        values.line(*envelopes.line("feedforward", index), "feedforward", GREEN)
    time_s, _, bound = envelopes.band("bound", index)
    residual = _over_time(digest, f"{column.label}: residual", column.unit).band(
        time_s, -bound, bound, "bound", GREEN
    )
    return values, residual.line(*envelopes.line("residual", index), "residual", ORANGE)


def authority(digest: Digest) -> Plot:
    plot = _over_time(digest, "Authority of the residual", "share of its bound", 160)
    plot.y_range = (-0.08, 1.08)
    return _mark_events(digest, plot.line(*digest.envelopes.line("authority"), color=GREEN))


def drive(digest: Digest, index: int, label: str, limits: Json) -> tuple[Plot, Plot]:
    line = digest.envelopes.line
    torque = _over_time(digest, f"{label}: torque", "N·m")
    torque.line(*line(SENT_TORQUE, index), "sent", ORANGE).line(*line("torque", index), "measured", BLUE)
    current = _over_time(digest, f"{label}: current", "A").line(*line("current", index), "measured", BLUE)
    if limit := limits.get("torque_nm"):
        torque.hline(limit, "trip").hline(-limit)
    if limit := limits.get("current_a"):
        current.hline(limit, "trip")
    return torque, current


def timing(digest: Digest) -> tuple[Plot, Plot]:
    spread = Plot("Ticks by time taken", "µs", "ticks", log_x=True, log_y=True, height=240)
    spread.histogram(*digest.latency.coarse(), "latency", BLUE).histogram(
        *digest.lateness.coarse(), "lateness", ORANGE
    )
    worst = _over_time(digest, "Worst tick over time", "µs", 240, log=True)
    for field, color in (("lateness", ORANGE), ("latency", BLUE)):
        time_s, _, high = digest.envelopes.band(f"{field}_us")
        worst.line(time_s, np.maximum(high, 0.1), field, color)
    if rate_hz := digest.config.get("rate_hz"):
        spread.vline(1e6 / rate_hz, "period")
        worst.hline(1e6 / rate_hz, "period")
    return spread, worst


def compared_errors(digests: Sequence[Digest], names: Sequence[str]) -> list[Plot]:
    """Every run's error on each output, from the moment it first ran."""
    plots: dict[tuple[str, str], Plot] = {}
    for number, (digest, name) in enumerate(zip(digests, names, strict=True)):
        for index, column in enumerate(digest.outputs):
            blank = Plot(f"{column.label}: error", "Time since arming (s)", column.unit, height=280)
            time_s, error = digest.envelopes.line("error", index)
            plot = plots.setdefault((column.label, column.unit), blank)
            plot.line(time_s - (digest.first_running_s or 0), error, name, COLORS[number % len(COLORS)])
    return list(plots.values())
