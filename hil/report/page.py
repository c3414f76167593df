"""One self-contained HTML page. Everything given to it is shown as text, and it runs no script."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from numbers import Integral, Real
from pathlib import Path
from typing import Literal, Self

from hil.errors import BadInput
from hil.report.plot import FULL_WIDTH, Plot

Tone = Literal["plain", "good", "bad", "warn", "info"]

_NO_SCRIPTS = "default-src 'none'; style-src 'unsafe-inline'"
_STYLE = """
body{margin:0;background:#f4f6f9;color:#1c2430;font:15px/1.45 system-ui,sans-serif}
main{max-width:1120px;margin:0 auto;padding:24px 24px 60px;overflow-wrap:anywhere}
h1{font-size:26px;margin:0}h2{font-size:19px;margin:34px 0 10px}header p{margin:2px 0 16px;color:#5b6676}
p{margin:8px 0}.note{color:#5b6676;font-size:13px}
.banner{padding:9px 14px;margin:8px 0;border-radius:6px;border-left:5px solid;background:#fff}
.good{color:#14622f}.bad{color:#b01818}.warn{color:#7d4f00}.info{color:#0b4f80}
.banner.good{background:#e3f5e8}.banner.bad{background:#fde7e7}
.banner.warn{background:#fff3d6}.banner.info{background:#e4f0fa}
.cards,.plots{display:flex;gap:10px;margin:10px 0}.cards{flex-wrap:wrap}
.cards div,.plots>svg,.scroll,details{background:#fff;border:1px solid #dde2ea;border-radius:6px}
.cards div{flex:1 1 140px;padding:10px 14px}.cards b{display:block;font-size:21px}
.cards span{color:#5b6676;font-size:13px}.plots>svg{flex:1;min-width:0;box-sizing:border-box}
.scroll{overflow-x:auto;margin:10px 0}table{border-collapse:collapse;width:100%;font-size:14px}
th,td{padding:6px 14px;text-align:left;vertical-align:top;overflow-wrap:break-word;max-width:60ch}
tr+tr,thead+tbody{border-top:1px solid #edf0f4}th{color:#5b6676;font-weight:600}
td.good,td.bad,td.warn{font-weight:600}.number{text-align:right;font-variant-numeric:tabular-nums}
details{margin:10px 0;padding:8px 14px}summary{cursor:pointer;font-weight:600}details .scroll{border:0}
pre{white-space:pre-wrap;font-size:13px}
@media(max-width:700px){.plots{display:block}}
@media print{body{background:#fff}.plots,tr{break-inside:avoid}h2{break-after:avoid}}
"""


@dataclass(frozen=True)
class Cell:
    """A table cell or card value with a colour."""

    value: object
    tone: Tone = "plain"


def formatted(value: object) -> str:
    """Numbers to four significant digits; None as a dash."""
    value = _bare(value)
    if value is None:
        return "–"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, Integral):
        return f"{int(value):,}"
    if isinstance(value, Real):
        number = float(value) + 0.0  # No negative zero.
        return f"{number:,.0f}" if math.isfinite(number) and 1000 <= abs(number) < 1e12 else f"{number:.4g}"
    return str(value)


class Page:
    """Each method adds to the end of the page and returns it."""

    def __init__(self, title: str, subtitle: str = "") -> None:
        self._title = escape(title)
        self._parts = [f"<header><h1>{self._title}</h1><p>{escape(subtitle)}</p></header>"]

    def heading(self, text: str) -> Self:
        return self._add(f"<h2>{escape(text)}</h2>")

    def text(self, text: str) -> Self:
        return self._add(f"<p>{escape(text)}</p>")

    def note(self, text: str) -> Self:
        return self._add(f'<p class="note">{escape(text)}</p>')

    def banner(self, lead: str, text: str = "", tone: Tone = "info") -> Self:
        return self._add(f'<div class="banner {tone}"><b>{escape(lead)}</b> {escape(text)}</div>')

    def evidence(self, kind: str, subject: str = "") -> Self:
        """Says whether the figures come from a "simulated", "emulated" or "physical" plant."""
        meaning = {
            "simulated": "The plant was a model. No motor turned.",
            "emulated": "Commands crossed a link to emulated drives on a model. No motor turned.",
            "physical": "Measured over a link to drives that did not identify themselves as hil's emulator.",
        }.get(kind, "The log does not say what the plant was.")
        lead = f"{subject}: {kind} evidence." if subject else f"{kind.capitalize()} evidence."
        return self.banner(lead, meaning, "info" if kind == "physical" else "warn")

    def cards(self, figures: Mapping[str, object]) -> Self:
        """A row of headline figures."""
        cards = (
            f'<div><span>{escape(name)}</span><b class="{_tone(value)}">{escape(formatted(value))}</b></div>'
            for name, value in figures.items()
        )
        return self._add(f'<div class="cards">{"".join(cards)}</div>')

    def table(self, header: Sequence[str], rows: Iterable[Sequence[object]], folded: str = "") -> Self:
        """With `folded`, the table opens from a line with that text."""
        body = [list(row) for row in rows]
        numeric = {
            column
            for column in range(max(map(len, body), default=0))
            if any(isinstance(_bare(row[column]), Real) for row in body if column < len(row))
        }

        def line(tag: str, cells: Sequence[object]) -> str:
            return "<tr>{}</tr>".format(
                "".join(
                    f'<{tag} class="{_tone(cell)}{" number" * (column in numeric)}">'
                    f"{escape(formatted(cell))}</{tag}>"
                    for column, cell in enumerate(cells)
                )
            )

        head = f"<thead>{line('th', header)}</thead>" if header else ""
        lines = "".join(line("td", row) for row in body)
        table = f'<div class="scroll"><table>{head}<tbody>{lines}</tbody></table></div>'
        return self._add(_folded(folded, table) if folded else table)

    def details(self, summary: str, text: str) -> Self:
        """Preformatted text that opens from one line."""
        return self._add(_folded(summary, f"<pre>{escape(text)}</pre>"))

    def plot(self, *plots: Plot) -> Self:
        """One plot, or several side by side."""
        return self._add(
            f'<div class="plots">{"".join(p.svg(FULL_WIDTH // len(plots)) for p in plots)}</div>'
        )

    def html(self) -> str:
        return (
            '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
            f'<meta http-equiv="Content-Security-Policy" content="{_NO_SCRIPTS}">'
            '<meta name="viewport" content="width=device-width,initial-scale=1">'
            f"<title>{self._title}</title><style>{_STYLE}</style></head><body><main>\n"
            + "\n".join(self._parts)
            + "\n</main></body></html>\n"
        )

    def write(self, path: Path) -> Path:
        if path.is_file() and path.suffix.lower() not in (".html", ".htm"):
            raise BadInput(f"{path} exists and is not an HTML file. Choose a name that ends in .html.")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(self.html(), encoding="utf-8", errors="replace")
        except OSError as error:
            raise BadInput(f"The report cannot be written to {path}: {error.strerror}.") from None
        return path

    def _add(self, html: str) -> Self:
        self._parts.append(html)
        return self


def _bare(value: object) -> object:
    return value.value if isinstance(value, Cell) else value


def _tone(value: object) -> Tone:
    return value.tone if isinstance(value, Cell) else "plain"


def _folded(summary: str, html: str) -> str:
    return f"<details><summary>{escape(summary)}</summary>{html}</details>"
