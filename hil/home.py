"""Where one service keeps its state. `hil estop` imports this, so it stays light."""

import os
from pathlib import Path


class Home:
    """`$HIL_HOME`, by default the user's state folder."""

    def __init__(self, folder: Path | None = None) -> None:
        state = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state")
        self.folder = Path(
            os.path.expanduser(folder or os.environ.get("HIL_HOME") or state / "hil")
        ).resolve()
        self.runs = self.folder / "runs"
        self.policies = self.folder / "policies"
        self.keys = self.folder / "keys"
        self.latch = self.folder / "latch.json"
        # When `hil estop` last found no service, for one that had been launched but had not yet taken the lock.
        self.idle_stop = self.folder / "idle-stop"
        self.heat = self.folder / "heat.json"
        self.audit_log = self.folder / "audit.jsonl"
        self.lock = self.folder / "service.lock"
        # Describes the running service: its rig, sockets and process ids.
        self.service = self.folder / "service.json"

    def create(self) -> "Home":
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return self
