"""A run's transitions, numbered from its start. The run log is the only store, so they can be made again."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from firmware_bridge.drives import Array
from hil.errors import BadInput
from hil.node.messages import BATCH_MAX_BYTES
from hil.recording import open_run
from hil.recording.tail import Tail
from hil.reward import reward_weights
from hil.rigs.rig import Rig
from hil.service.columns import columns
from hil.training.transitions import TransitionMaker, rig_transition_dtype
from policies.learning.task import Transitions
from policies.policy import Signature

# Of what has been sent but not saved. A node that goes back further gets it from the log again.
HELD_MAX_BYTES = 16 * BATCH_MAX_BYTES


def describe(rig: Rig) -> str:
    """All that must agree between rigs whose transitions are learned from together."""
    return json.dumps(
        {
            "signature": rig.signature.model_dump(),
            "kind of bounds": rig.bounds.relative,
            "[reward] table": reward_weights(rig)[:-1],
            "version of the transition format": str(rig_transition_dtype(rig)),
        }
    )


def disagreement(theirs: str, ours: str) -> str | None:
    if theirs == ours:
        return None
    try:
        given, own = json.loads(theirs), json.loads(ours)
        found = Signature(**given.pop("signature")).differences(Signature(**own.pop("signature")))
        found += [f"another {key}" for key in own if given[key] != own[key]]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        found = ["a description that cannot be read"]
    return "; ".join(found) or None


class Feed:
    """Holds in memory only what the node has not saved yet. `over` says that the log will not grow."""

    def __init__(self, log: str | Path, like: Rig, over: bool | None = None) -> None:
        run = open_run(log)
        self.path, self._width, header = run.path, len(run.columns), run.header
        # A kind can be a Python file, and a log from elsewhere must not choose which one is run.
        if header.get("config", {}).get("kind") != like.config.kind:
            raise BadInput(
                f"{log} is a run of {header.get('rig')}, not of {like.config.name}. Give its --rig."
            )
        self._rig = Rig.restore({"config": header["config"] | {"link": {}}, "path": like.origin.path})
        if header["columns"] != columns(self._rig):
            raise BadInput(f"{log} was recorded by a version of hil with other columns.")
        self.rig = describe(self._rig)
        self.id = hashlib.sha256(json.dumps(header, sort_keys=True).encode()).hexdigest()[:24]
        # A file with a later part of a run numbers its transitions anew, so it must not pass for the run.
        if run.path.is_file() and (start_s := run.time_span_s[0]):
            self.id += f"+{start_s:.6f}"
        self.over = run.summary is not None if over is None else over
        self._rewind()

    def _rewind(self) -> None:
        self._maker = TransitionMaker(self._rig)
        self._tail = Tail(self.path, self._width)
        self._blocks: Iterator[Array] = iter(())
        self._held: Transitions = np.zeros(0, self._maker.dtype)
        self._first_held = self.next_tick = 0
        self.complete = False

    @property
    def made(self) -> int:
        return self._first_held + len(self._held)

    def batch(self, first: int, keep_from: int) -> Transitions:
        """Those from number `first` on that the log holds now, up to one message. Others are forgotten."""
        if first < self._first_held:
            self._rewind()
        size = max(1, BATCH_MAX_BYTES // self._maker.dtype.itemsize)
        keep_from = max(keep_from, first - HELD_MAX_BYTES // self._maker.dtype.itemsize)
        more = True
        while more:
            dropped = min(max(min(keep_from, first) - self._first_held, 0), len(self._held))
            self._held, self._first_held = self._held[dropped:], self._first_held + dropped
            more = self.made < first + size and self._read()
        return self._held[first - self._first_held :][:size]

    def _read(self) -> bool:
        if self.complete:
            return False
        over = self.over  # before looking, or the last ticks could be missed
        if (block := next(self._blocks, None)) is None:
            self._blocks = self._tail.blocks()
            block = next(self._blocks, None)
        if block is None:
            block, self.complete = np.zeros((0, self._width)), over
        else:
            self.next_tick = int(block[-1, 0]) + 1
        if len(made := self._maker.feed(block, ends=self.complete)):
            self._held = np.concatenate([self._held, made])
        return bool(len(block))
