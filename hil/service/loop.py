"""The loop's process. It holds no wire: it answers the supervisor, and ends when that has gone."""

import os
from contextlib import closing, suppress
from pathlib import Path
from select import select

import numpy as np

from hil.service.controller import Controller
from hil.service.plan import Plan
from policies.errors import PolicyError
from policies.policy import Policy
from policies.runtime import Prepared, prepare
from safety.core.records import as_floats
from safety.loop_link import ANSWER, NOTE, REPLY, TICK, SupervisorLink
from safety.messages import Message
from safety.realtime import LOOP_PRIORITY, become_realtime, leave_realtime

# The share of a period that the actor may take.
ACTOR_BUDGET = 0.5
_STDIN = 0


def _swap(controller: Controller, note: Message) -> Message:
    terms, weights = note["terms"], note["weights"] and Prepared(*note["weights"])
    try:
        if weights and note["disarmed"] and not controller.has_graph(weights):
            controller.load(Policy.load(terms["file"]))
        controller.swap(weights, shadow=not terms["share"], exploring=terms.get("exploring", False))
    except PolicyError as error:
        return {"ok": False, "reason": str(error)}
    return {"ok": True}


def _launcher_has_gone(timeout_s: float = 0.0) -> bool:
    """Standard input is a pipe from `hil run`."""
    return bool(select([_STDIN], [], [], timeout_s)[0]) and not os.read(_STDIN, 1)


def _answer_ticks(link: SupervisorLink, controller: Controller, silence_s: float) -> None:
    """After silence while running, each answer reports `silence_s` until the rig has stopped."""
    receive, send = link.receive, link.send
    sensed, answer = controller.sensed.data.cast("B"), controller.answer.data.cast("B")
    running = as_floats(controller.world, "tick", "sensed", "running")
    lost = as_floats(controller.world, "tick", "answer", "supervisor_lost")
    while True:
        kind, body = receive()
        if kind == TICK:
            sensed[:] = body
            controller.tick()
            if not running[0]:
                lost[0] = 0.0
            send(ANSWER, answer)
        elif kind == NOTE:
            send(REPLY, {"note": body["note"], **_swap(controller, body)})
        elif _launcher_has_gone():
            return
        elif running[0]:
            lost[0] = silence_s


def main(plan: Plan) -> None:
    rig, fast = plan.load_rig(), plan.options.fast
    budget_s = np.inf if fast else ACTOR_BUDGET * rig.period_s
    controller = Controller(rig, np.load(plan.table("feedforward")), plan.options.seed, budget_s)
    for path in plan.preload:
        controller.load(Policy.load(Path(path)))
    if plan.admission["policy"]:
        weights = prepare(Policy.load(plan.admission["file"]))
        controller.swap(weights, not plan.admission["share"], plan.admission["exploring"])

    silence_s = 2 * rig.limits.hold_s
    link = SupervisorLink(plan.sockets, silence_s)
    become_realtime(plan.core, 0 if fast else LOOP_PRIORITY)
    while not link.connect():
        if _launcher_has_gone(0.005):
            return
    with closing(link), suppress(ConnectionError):
        _answer_ticks(link, controller, 0.0 if fast else silence_s)
    leave_realtime()
