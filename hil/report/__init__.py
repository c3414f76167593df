"""Self-contained HTML reports: a small page and plot API, and the report on recorded runs."""

from hil.report.page import Cell, Page
from hil.report.plot import Plot, intervals

__all__ = ["Cell", "Page", "Plot", "intervals"]
