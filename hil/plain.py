"""Records for laws that run as plain Python.

numpy's own record takes microseconds over each field, and hides any that is named like one of its
attributes, such as `base` or `size`.
"""

from typing import Any

import numpy as np

from safety.core.records import Record


def _field(view: Any) -> property:
    """`view` is the field of an array of one record."""

    def assign(_: object, value: Any) -> None:
        view[0] = value

    if view.dtype.names is None and view.ndim == 1:
        return property(lambda _: view[0], assign)
    part = view[0] if view.dtype.names is None else plain_record(view)
    return property(lambda _: part, assign)


def plain_record(records: Any) -> Record:
    """The one record of an array, on the same memory. It is an array itself, so that it can be copied whole."""
    fields = {name: _field(records[name]) for name in records.dtype.names}
    return records.reshape(()).view(type("record", (np.ndarray,), {"__slots__": (), **fields}))
