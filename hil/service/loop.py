"""The loop's process. It holds no wire: it answers the supervisor, and ends when that has gone."""

import os
import select
from dataclasses import asdict
from pathlib import Path

import msgpack
import numpy as np
import zmq

from hil.service.controller import Controller
from hil.service.plan import Plan
from policies.errors import PolicyError
from policies.policy import Policy
from policies.runtime import Prepared, prepare
from safety.core.records import as_floats
from safety.messages import ANSWER, NOTE, READY, REPLY, TICK, Message, address
from safety.realtime import LOOP_PRIORITY, become_realtime, leave_realtime, tick_threads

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


def main(plan: Plan) -> None:
    rig, fast = plan.load_rig(), plan.options.fast
    budget_s = np.inf if fast else ACTOR_BUDGET * rig.period_s
    controller = Controller(rig, np.load(plan.table("feedforward")), plan.options.seed, budget_s)
    for path in plan.preload:
        controller.load(Policy.load(Path(path)))
    if plan.admission["policy"]:
        weights = prepare(Policy.load(plan.admission["file"]))
        controller.swap(weights, not plan.admission["share"], plan.admission["exploring"])

    socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.PAIR)
    socket.setsockopt(zmq.LINGER, 0)
    socket.setsockopt(zmq.RECONNECT_IVL, 5)
    silence_s = 2 * rig.limits.hold_s
    socket.setsockopt(zmq.RCVTIMEO, round(1000 * silence_s))
    socket.connect(address(plan.sockets, "loop"))
    granted = become_realtime(plan.core, 0 if fast else LOOP_PRIORITY, tick_threads())

    pack, unpack, send, receive = msgpack.Packer().pack, msgpack.unpackb, zmq.backend.Socket.send, socket.recv
    sensed, answer = controller.sensed.data.cast("B"), (ANSWER, controller.answer.data.cast("B"))
    running = as_floats(controller.world, "tick", "sensed", "running")
    lost = as_floats(controller.world, "tick", "answer", "supervisor_lost")
    send(socket, pack((READY, asdict(granted))))
    silent = False
    while True:
        try:
            kind, body = unpack(receive())
        except zmq.Again:
            # Standard input is a pipe from `hil run`.
            if select.select([_STDIN], [], [], 0)[0] and not os.read(_STDIN, 1):
                return
            if running[0] and not fast:
                silent, lost[0] = True, silence_s
            continue
        if kind == TICK:
            sensed[:] = body
            controller.tick()
            if silent and not running[0]:
                silent, lost[0] = False, 0.0
            send(socket, pack(answer))
        elif kind == NOTE:
            send(socket, pack((REPLY, {"note": body["note"], **_swap(controller, body)})))
        else:
            leave_realtime()
            return
