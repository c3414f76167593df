"""The audit log: who did what, one JSON line each, only ever appended."""

import os
import pwd
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from hil.home import Home

FORMAT = 1


def _user() -> str:
    with suppress(KeyError):
        return pwd.getpwuid(os.getuid()).pw_name
    return str(os.getuid())


def audit(home: Home, action: str, **details: object) -> None:
    """Call it after acting. A disk that fails is reported, and undoes nothing."""
    import structlog

    processors = [structlog.processors.TimeStamper("iso"), structlog.processors.JSONRenderer(default=str)]
    try:
        with home.create().audit_log.open("a", encoding="utf-8") as file:
            logger = structlog.wrap_logger(structlog.WriteLogger(file), processors)  # type: ignore[arg-type]
            logger.info(action, format=FORMAT, user=_user(), pid=os.getpid(), **details)
    except OSError as error:
        print(f"hil: {action} is missing from the audit log: {error}", file=sys.stderr)


@contextmanager
def audited(home: Home, action: str, **details: object) -> Iterator[dict[str, object]]:
    """Log an action with its outcome, also when it is refused. Add details to what this yields."""
    try:
        yield details
    except Exception as error:
        audit(home, action, **details | {"outcome": "refused", "reason": str(error)})
        raise
    audit(home, action, **details | {"outcome": "done"})
