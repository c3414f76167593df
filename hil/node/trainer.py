"""The training node: takes each transition once, learns between messages, and offers its newest policy."""

import time
from collections.abc import Callable
from math import ceil
from pathlib import Path

import numpy as np

from hil.errors import BadInput
from hil.node.checkpoint import NodeFolder
from hil.node.feed import Feed, describe, disagreement
from hil.node.link import NodeEnd
from hil.node.messages import BATCH_MAX_BYTES, BadMessage, Offer, Receipt
from hil.node.progress import Progress
from hil.rigs.rig import Rig
from hil.training.learners import new_learner
from hil.training.recipes import Recipe
from policies.files import write_atomically
from policies.learning.task import Transitions
from policies.policy import Policy

# The learner works this long between looks at the link.
SLICE_S = 0.02
BACKLOG_SLICE_S = 0.2
# A learner that never catches up still publishes this often.
PUBLISH_EVERY_S = 2.0
# Checkpoints take at most this share of the time, however large the replay grows.
CHECKPOINT_SHARE = 0.1


class Trainer:
    def __init__(
        self,
        rig: Rig,
        recipe: Recipe,
        folder: NodeFolder,
        progress: Progress,
        *,
        seed: int = 0,
        start: Policy | None = None,
        out: Path | None = None,
        checkpoint_s: float = 30.0,
    ) -> None:
        if recipe.learner.structure != "cascaded":
            raise BadInput(f"The recipe {recipe.name} is for studies, and makes no policy. Use online.")
        start = folder.starting_policy(start)
        self._rig = rig.with_bounds(start.bounds) if start else rig
        self._recipe, self._folder, self._progress, self._checkpoint_s = (
            recipe,
            folder,
            progress,
            checkpoint_s,
        )
        self.out = out or folder.path / "policy.onnx"
        self.learner = new_learner(self._rig, recipe, seed, start)
        self.received = folder.restore(self.learner)
        self._saved, self._saved_updates = dict(self.received), self.learner.updates
        self._save_at, self._earliest_save = time.monotonic() + checkpoint_s, 0.0
        self._backlog = False
        self._description = describe(self._rig)
        self._publish()
        progress.resume(self.learner.metrics)

    def answer(self, rig_name: str, offer: Offer) -> Receipt:
        if problem := disagreement(offer.rig, self._description):
            raise BadMessage(f"its rig has {problem}; start the trainer with the same --rig and --set")
        if len(offer.rows) % self.learner.task.dtype.itemsize:
            raise BadMessage("the transitions are cut short")
        self._take(offer.run, offer.first, np.frombuffer(offer.rows, self.learner.task.dtype))
        self._backlog |= len(offer.rows) > BATCH_MAX_BYTES // 2
        received, saved = self.received.get(offer.run, 0), self._saved.get(offer.run, 0)
        if offer.last and saved < received:
            self._save_at = self._earliest_save
        self._progress.heard(rig_name, offer)
        behind = ceil(self.learner.updates_due / self._recipe.learner.updates_per_transition)
        policy = self._exploring.data if offer.seen != self._exploring.id else b""
        candidate = self.policy().data if offer.wants_candidate and self.learner.updates else b""
        return Receipt(received=received, saved=saved, behind=behind, policy=policy, candidate=candidate)

    def _take(self, run: str, first: int, transitions: Transitions) -> None:
        """What is known already is skipped. So is all after a gap, which the sender then fills."""
        known = self.received.get(run, 0) - first
        if 0 <= known < len(transitions):
            self.learner.add(transitions[known:])
            self.received[run] = first + len(transitions)
            self._progress.arrived(transitions[known:])

    def read_log(self, log: str, stopped: Callable[[], bool]) -> None:
        """A run that has been learned from, in this way or over the link, adds nothing."""
        feed = Feed(log, self._rig)
        if problem := disagreement(feed.rig, self._description):
            raise BadInput(f"{log} was recorded with {problem}. Give the --rig and --set of that run.")
        before = first = self.received.get(feed.id, 0)
        while not stopped() and len(batch := feed.batch(first, first)):
            self._take(feed.id, first, batch)
            first += len(batch)
            while not stopped() and self.work():
                pass
        self._progress.say(f"{log}: {first - before} new transitions, {before} known already.")

    def serve(self, end: NodeEnd, stopped: Callable[[], bool]) -> None:
        while not stopped():
            end.serve(self.answer, 0.0 if self.work() else 0.05)
            # A rig with a backlog sends its next batch at once, and learning may take only a share of that time.
            until = time.monotonic() + BACKLOG_SLICE_S
            while self._backlog and time.monotonic() < until:
                self._backlog = False
                end.serve(self.answer, SLICE_S)

    def work(self) -> bool:
        """One slice of learning, and whatever is due after it. True while more updates are owed."""
        learner, until = self.learner, time.monotonic() + SLICE_S
        while learner.updates_due and time.monotonic() < until:
            learner.update(min(learner.updates_due, 4))
        now = time.monotonic()
        round_updates = self._recipe.decisions_per_round * self._recipe.learner.updates_per_transition
        ripe = not learner.updates_due or now > self._published_at + PUBLISH_EVERY_S
        if ripe and learner.updates >= self._published_updates + round_updates:
            self._publish()
        if now >= self._save_at:
            self.save()
        self._progress.show(learner.metrics, learner.updates_due)
        return bool(learner.updates_due)

    def policy(self, exploring: bool = False) -> Policy:
        return self.learner.policy(exploring, {"recipe": self._recipe.name, "runs": len(self.received)})

    def _publish(self) -> None:
        self._exploring = self.policy(exploring=True)
        self._published_at, self._published_updates = time.monotonic(), self.learner.updates

    def finish(self) -> Policy | None:
        """Saves all, and returns the policy unless nothing has been learned."""
        self._folder.save(self.learner, self.received)
        if not self.learner.updates:
            return None
        write_atomically(self.out, (policy := self.policy()).data)
        return policy

    def save(self) -> None:
        """A disk that fails is reported. The rigs keep what has not been saved."""
        began = time.monotonic()
        if (self._saved, self._saved_updates) != (self.received, self.learner.updates):
            try:
                self._folder.save(self.learner, self.received)
                self._saved, self._saved_updates = dict(self.received), self.learner.updates
                if self.learner.updates:
                    write_atomically(self.out, self.policy().data)
            except OSError as error:
                self._progress.say(f"Cannot save to {error.filename or self._folder.path}: {error.strerror}.")
        self._earliest_save = began + (time.monotonic() - began) / CHECKPOINT_SHARE
        self._save_at = max(self._earliest_save, began + self._checkpoint_s)
