"""The usual way to write this loop in Python, for `peers.py` to measure.

    python benchmarks/usual_way.py limiter|rtgym RATE_HZ SECONDS plain|privileged

`limiter` is a loop-rate-limiters loop with the same actor in torch, the same laws in numpy, one ZeroMQ round
trip to a checking process, and a log line for each tick. It gets every courtesy: one torch thread, inference
mode, a split table made beforehand, hil's own plant, and logging only after the command is out. `rtgym` is
that library's clock around an empty step. `privileged` gives them the core, priority and timer slack of hil.
"""

import gc
import json
import os
import subprocess
import sys
import tempfile
import warnings
from time import perf_counter

import msgpack
import numpy as np
import zmq

from hil.bench.floor import distribution
from safety.realtime import LOOP_PRIORITY, SUPERVISOR_PRIORITY, become_realtime

TORQUE_MAX, CURRENT_MAX, SPEED_MAX = np.array([205, 100]), np.array([84, 42]), np.array([359, 449])


def grant(privileged, priority):
    if privileged:
        core = max(os.sched_getaffinity(0))
        os.sched_setaffinity(0, {core})  # so that its ZeroMQ threads share the core, which is fastest for it
        become_realtime(core, priority)
        gc.enable()


def checker(address, privileged):
    socket = zmq.Context().socket(zmq.REP)
    socket.bind(address)
    grant(privileged, SUPERVISOR_PRIORITY)
    while True:
        tick = msgpack.unpackb(socket.recv())
        safe = all(
            abs(u - base) <= 0.2 * abs(base) + 1e-9
            for u, base in zip(tick["applied"], tick["base"], strict=True)
        )
        safe &= bool(
            (np.abs(tick["speed"]) < SPEED_MAX).all() and (np.array(tick["current"]) < CURRENT_MAX).all()
        )
        torque = np.clip(tick["torque"], -TORQUE_MAX, TORQUE_MAX) * safe
        socket.send(msgpack.packb({"safe": safe, "torque": torque.tolist()}))


class Cascade:
    def __init__(self, rig):
        import torch

        from hil.bench.measure import idle_network
        from hil.rigs.dual_drive import best_split
        from hil.world import controller_parameters

        def stack(*layers, last):
            modules = []
            for weight, bias in layers:
                linear = torch.nn.Linear(*weight.T.shape)
                linear.weight.data, linear.bias.data = (
                    torch.tensor(weight).float(),
                    torch.tensor(bias).float(),
                )
                modules += [linear, torch.nn.ReLU()]
            return torch.nn.Sequential(*modules[:-1], last)

        torch.set_num_threads(1)
        self.torch, self.network = torch, idle_network(rig)
        self.common = stack(*self.network.common, last=torch.nn.ReLU())
        self.heads = [stack(*head.hidden, head.mean, last=torch.nn.Tanh()) for head in self.network.heads]
        self.k, p = rig.kind.constants(rig.model), controller_parameters(rig)
        split = rig.compile(best_split, p, 0.0, 0.0)
        self.splits = np.array([[split(p, float(t), 2.0 * w) for w in range(200)] for t in range(340)]) / 100
        self.k1, self.k4 = (
            self.k["rs"] / self.k["lm"] ** 2,
            (self.k["rs"] + self.k["rotor_loss"]) / self.k["torque_factor"] ** 2,
        )
        self.integral, self.previous, self.dt = 0.0, np.zeros(5), rig.period_s

    def head(self, level, features, base):
        scaled = self.torch.as_tensor(base, dtype=self.torch.float32)
        return base * (1 + 0.2 * self.heads[level](self.torch.cat([features, scaled])).numpy())

    def step(self, speeds, flux, reference, slopes):
        k, speed = self.k, speeds[0] / self.k["ratio"][0]
        error = reference - speed
        unlimited = 110 * error + self.integral
        base_torque = np.array([min(max(unlimited, -280), 280)])
        observation = np.concatenate([self.previous, flux, [speed, reference, error, self.integral], slopes])
        seen = np.append(observation / self.network.observation_std, base_torque / 280)
        features = self.common(self.torch.as_tensor(seen, dtype=self.torch.float32))
        torque = self.head(0, features, base_torque)[0]
        base_split = np.array([self.splits[round(abs(torque)), round(abs(speeds[0]) / 2)]])
        split = self.head(1, features, base_split)[0]
        share = min(max(split, 0), 1)
        torques = np.array([share, 1 - share]) * torque
        ceiling = np.minimum(1.0, k["flux_speed_max"] / np.maximum(np.abs(speeds), 1e-9))
        best = np.sqrt(np.abs(torques) * np.sqrt(self.k4 / (self.k1 + k["iron_loss"] * speeds**2)))
        base_flux = np.minimum(np.maximum(best, 0.2), ceiling)
        fluxes = self.head(2, features, base_flux)
        on = split >= 0, split <= 1
        if abs(unlimited) < 280 or error * unlimited < 0:
            self.integral += 8 * error * self.dt
        self.previous = np.array([torque, *torques, *on])
        base = [base_torque[0], base_split[0], *base_flux]
        return torques, np.minimum(fluxes, ceiling) * on, base, [torque, split, *fluxes]


def limiter(rate_hz, seconds, privileged):
    import structlog
    from loop_rate_limiters import RateLimiter

    from firmware_bridge.drives import Feedback
    from hil.bench.measure import at_rate
    from hil.plant import SimulatedPlant
    from hil.rigs.rig import load_rig

    rig = at_rate(load_rig(), rate_hz)
    cascade, plant, trace = Cascade(rig), SimulatedPlant(rig), rig.training_reference(0, seconds + 10)
    times, values, ahead = trace.time_s.copy(), trace.values[:, 0].copy(), np.array([0, *rig.kind.preview_s])
    latency, lateness, command = [], [], np.ones((3, 2))
    with (
        tempfile.TemporaryDirectory() as folder,
        open(f"{folder}/log", "w") as file,
        cascade.torch.inference_mode(),
    ):
        address = f"ipc://{folder}/checker"
        process = subprocess.Popen([sys.executable, __file__, "checker", address, str(int(privileged))])
        log = structlog.wrap_logger(structlog.WriteLogger(file), [structlog.processors.JSONRenderer()])
        socket = zmq.Context().socket(zmq.REQ)
        socket.connect(address)
        socket.send(msgpack.packb(dict.fromkeys(("applied", "base", "speed", "current", "torque"), (0, 0))))
        socket.recv()
        grant(privileged, LOOP_PRIORITY)
        rate, started = RateLimiter(rate_hz, warn=False), perf_counter()
        for tick in range(round(rate_hz * seconds)):
            due = rate.next_tick
            rate.sleep()
            began = perf_counter()
            speeds, flux = plant.feedback[Feedback.SPEED], plant.feedback[Feedback.FLUX]
            wanted = np.interp(tick / rate_hz + ahead, times, values)
            torques, fluxes, base, applied = cascade.step(
                speeds, flux, wanted[0], (wanted[1:] - wanted[0]) / ahead[1:]
            )
            record = {"base": base, "applied": applied, "torque": torques.tolist(), "speed": speeds.tolist()}
            record["current"] = plant.feedback[Feedback.CURRENT].tolist()
            socket.send(msgpack.packb(record))
            command[0], command[1] = msgpack.unpackb(socket.recv())["torque"], fluxes
            latency.append(perf_counter() - began)
            lateness.append(began - due)
            log.info("tick", tick=tick, **record)
            plant.step(command, rig.period_s)
        drift = (perf_counter() - started) / seconds - 1
        process.kill()
    return {"latency_us": distribution(latency), "lateness_us": distribution(lateness), "drift": drift}


def rtgym(rate_hz, seconds, privileged):
    import gymnasium
    from rtgym import DEFAULT_CONFIG_DICT, RealTimeGymInterface

    box, zero, lateness = gymnasium.spaces.Box(-1, 1, (1,)), np.zeros(1, np.float32), []

    class Empty(RealTimeGymInterface):
        def get_obs_rew_terminated_info(self):
            lateness.append(perf_counter() - environment._RealTimeEnvTS__t_co)
            return [zero], 0.0, False, {}

        def send_control(self, control):
            pass

        def reset(self, seed=None, options=None):
            return [zero], {}

        def get_observation_space(self):
            return gymnasium.spaces.Tuple((box,))

        def get_action_space(self):
            return box

        def get_default_action(self):
            return zero

    warnings.simplefilter("ignore")
    grant(privileged, SUPERVISOR_PRIORITY)  # its thread starts later, and inherits all of it
    timing = {"interface": Empty, "time_step_duration": 1 / rate_hz, "start_obs_capture": 1 / rate_hz}
    environment = gymnasium.make("real-time-gym-ts-v1", config=DEFAULT_CONFIG_DICT | timing).unwrapped
    environment.reset()
    started = perf_counter()
    for _ in range(round(rate_hz * seconds)):
        environment.step(zero)
    return {"lateness_us": distribution(lateness), "drift": (perf_counter() - started) / seconds - 1}


if __name__ == "__main__":
    if sys.argv[1] == "checker":
        checker(sys.argv[2], sys.argv[3] == "1")
    peer = {"limiter": limiter, "rtgym": rtgym}[sys.argv[1]]
    print(json.dumps(peer(float(sys.argv[2]), float(sys.argv[3]), sys.argv[4] == "privileged")), flush=True)
    os._exit(0)  # rtgym's thread never ends
