"""The campaign's results, one row for each kind of fault."""

from collections.abc import Sequence
from typing import Any

from hil.faults.campaign import Injection

HEADER = ("fault", "runs", "expected", "observed", "cause", "slowest ms", "allowed ms", "verdict")


def rows(injections: Sequence[Injection]) -> list[tuple[Any, ...]]:
    table = []
    for name in sorted({injection.fault for injection in injections}):
        runs = [injection for injection in injections if injection.fault == name]
        times = [run.reaction_s for run in runs if run.reaction_s is not None]
        wrong, late = sum(not run.as_expected for run in runs), sum(not run.in_time for run in runs)
        table.append(
            (
                name,
                len(runs),
                runs[0].expected,
                " / ".join(sorted({run.observed for run in runs})),
                ", ".join(sorted({run.cause for run in runs} - {""})),
                round(1000 * max(times)) if times else "",
                round(1000 * runs[0].allowed_s) if runs[0].allowed_s else "",
                f"{wrong} WRONG" if wrong else f"{late} LATE" if late else "ok",
            )
        )
    return table


def as_text(table: Sequence[tuple[Any, ...]]) -> str:
    cells = [[str(cell) for cell in row] for row in (HEADER, *table)]
    widths = [min(max(map(len, column)), 40) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
