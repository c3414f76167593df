"""Findings as `hil check` and `hil jog` show them."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from firmware_bridge.drives import Finding


def as_data(findings: Sequence[Finding]) -> dict[str, Any]:
    return {"passed": all(finding.passed for finding in findings), "findings": [*map(asdict, findings)]}


def as_text(findings: Sequence[Finding]) -> str:
    width = max(len(finding.check) for finding in findings)
    return "\n".join(f"{'ok' if f.passed else 'FAIL':4}  {f.check:{width}}  {f.detail}" for f in findings)
