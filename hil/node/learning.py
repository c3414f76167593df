"""The rig's side of `hil run --learn`: transitions go out, and vetted policies come in.

It works in a thread of the console process, and reaches the service only as an operator does.
"""

import os
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from hil.errors import HilError
from hil.home import Home
from hil.lifecycle.selection import Selection
from hil.node.arrivals import Arrivals
from hil.node.feed import describe
from hil.node.keys import Keys
from hil.node.link import LinkDown, RigEnd
from hil.node.messages import Offer, Receipt, parse_address
from hil.node.outbox import Delivery, Outbox
from hil.node.pacer import Pacer
from hil.rigs.rig import Rig
from hil.service.plan import RunOptions
from policies.errors import PolicyError
from safety.messages import Message

if TYPE_CHECKING:
    from hil.service.launch import Service

RECEIPT_TIMEOUT_S = 5.0
# How long a trainer may be silent before a run starts, or a `--fast` run goes on, without it.
PATIENCE_S, FAST_PATIENCE_S = 2.0, 20.0
CANDIDATE_EVERY_S = 600.0
# After the run, how long to wait for a trainer that is alive but no longer getting on.
LEAVING_S = 10.0


class Learning:
    """A companion of `Service`. Call `start_with` first, for the selection and options to run with."""

    def __init__(self, home: Home, rig: Rig, address: str, notify: Callable[[str], None]) -> None:
        self._home, self._rig, self._notify = home, rig, notify
        self._address = parse_address(address)
        self._end = RigEnd(self._address, Keys(home))
        self._over, self._abandoned = threading.Event(), threading.Event()
        self._outbox, self._arrivals = Outbox(home, rig), Arrivals(home, rig, notify, self._over.is_set)
        # The token tells this run from one that another rig started in the same millisecond.
        self.about = {"learn": {"address": self._address.endpoint, "token": os.urandom(8).hex()}}
        self._pacer = Pacer(home, rig)
        self._fast = False
        self._thread: threading.Thread | None = None
        self._problem: str | None = None
        self._heard_at = self._progress_at = self._candidate_at = time.monotonic()
        self._last_receipt: tuple[int, ...] = ()
        self._behind = 0
        self._hurried = False
        self._delivery: Delivery | None = None

    def start_with(self, selection: Selection, options: RunOptions) -> tuple[Selection, RunOptions]:
        """Asks for the first policy now, because the loop can build its graph only before arming."""
        self._fast = options.fast
        deadline = time.monotonic() + (FAST_PATIENCE_S if options.fast else PATIENCE_S)
        hello = Offer(rig=describe(self._rig), run="hello", first=0, rows=b"")
        receipt = self._exchange(hello, deadline - time.monotonic())
        if receipt and options.fast:
            self._pacer.begin()
        first = self._arrivals.vet(receipt.policy) if receipt else None
        selection = self._arrivals.start_with(first, selection, options)
        return selection, replace(options, tick_limit=self._pacer.limit)

    def poll(self, service: "Service", status: Message) -> None:
        self._pacer.note(status.get("tick", 0))
        if self._thread is None:
            self._thread = threading.Thread(target=self._work, args=[service.plan.log], daemon=True)
            self._thread.start()

    def close(self, service: "Service", summary: Message | None) -> None:
        """Hands over the rest, briefly if the run was cut short. What is left waits for the next run."""
        self._progress_at = closed_at = time.monotonic()
        self._over.set()
        self.poll(service, {})
        assert self._thread
        while self._thread.is_alive():
            self._hurried = summary is None or service.interrupted
            since = closed_at if self._hurried else self._progress_at
            if time.monotonic() > since + (PATIENCE_S if self._problem or self._hurried else LEAVING_S):
                self._abandoned.set()
            self._thread.join(0.05)
        if not (self._delivery and self._delivery.done):
            self._notify(
                "The trainer has not saved all of this run. The next `hil run --learn` sends the rest."
            )

    def release(self) -> None:
        self._end.close()
        self._arrivals.close()

    @property
    def summary(self) -> Message:
        delivery = self._delivery
        return {
            "transitions": (delivery and delivery.received) or 0,
            "delivered": bool(delivery and delivery.done),
            "swaps": self._arrivals.swaps,
            "candidate": self._arrivals.candidate,
        }

    def _work(self, log: str) -> None:
        try:
            self._outbox.note(log)
            backlog = self._outbox.earlier(log, self._notify)
            while not self._abandoned.is_set():
                if backlog and self._send_earlier(backlog[0]):
                    del backlog[0]
                if self._step(log, finish=not backlog):
                    return
                if self._problem or not (backlog or self._has_more()):
                    awaited = (self._fast or self._over.is_set()) and not self._problem
                    time.sleep(0.05 if awaited else 0.25)
        except (HilError, PolicyError, OSError) as error:
            self._notify(f"Learning has stopped, and control goes on. {error}")
        finally:
            self._let_go()

    def _let_go(self) -> None:
        if not self._over.is_set():
            self._pacer.let_go()

    def _has_more(self) -> bool:
        return bool(self._delivery and not self._delivery.caught_up)

    def _send_earlier(self, delivery: Delivery) -> bool:
        """True once there is no more to do for it in this run."""
        try:
            receipt = self._end.exchange(
                delivery.offer(seen=self._arrivals.seen), RECEIPT_TIMEOUT_S, self._abandoned.is_set
            )
        except LinkDown:
            return False
        if receipt.refusal:
            self._notify(f"Run {delivery.feed.path.name} stays in the outbox: {receipt.refusal}.")
            return True
        self._progress_at = time.monotonic()
        delivery.take(receipt)
        return delivery.done

    def _step(self, log: str, finish: bool) -> bool:
        """One offer and its receipt. True when the run has been delivered and learned from."""
        over = self._over.is_set()
        if self._delivery is None:
            try:
                self._delivery = self._outbox.delivery(log, over)
            except HilError:  # the recorder has not written yet
                return over
        delivery, arrivals = self._delivery, self._arrivals
        delivery.feed.over = over
        waited = self._hurried or time.monotonic() > self._progress_at + LEAVING_S / 2
        learned = delivery.done and (waited or not self._behind)
        wanted = learned or time.monotonic() > self._candidate_at + CANDIDATE_EVERY_S
        offer = delivery.offer(seen=arrivals.seen, verdict=arrivals.verdict, wants_candidate=wanted)
        receipt = self._exchange(offer, RECEIPT_TIMEOUT_S)
        if receipt is None:
            if time.monotonic() > self._heard_at + FAST_PATIENCE_S:
                self._let_go()
            return False
        delivery.take(receipt)
        self._behind = receipt.behind
        if (counts := (receipt.received, receipt.saved)) != self._last_receipt:
            self._last_receipt, self._progress_at = counts, time.monotonic()
        if wanted:
            self._candidate_at = time.monotonic()
            arrivals.keep(receipt.candidate)
        if not over:
            arrivals.take(receipt.policy, self._fast)
            if self._fast and delivery.caught_up and not receipt.behind:
                self._pacer.learned_up_to(delivery.feed.next_tick)
        return learned and finish

    def _exchange(self, offer: Offer, timeout_s: float) -> Receipt | None:
        receipt: Receipt | None = None
        try:
            answer = self._end.exchange(offer, timeout_s, self._abandoned.is_set)
            problem = f"it refuses this rig: {answer.refusal}" if answer.refusal else None
            receipt = None if problem else answer
        except LinkDown as error:
            problem = str(error)
        if problem != self._problem and not self._abandoned.is_set():
            news = (
                f"{problem}. Control goes on, and transitions wait in the log"
                if problem
                else "it answers again"
            )
            self._notify(f"Trainer at {self._address.endpoint}: {news}.")
        self._problem = problem
        if receipt:
            self._heard_at = time.monotonic()
        return receipt
