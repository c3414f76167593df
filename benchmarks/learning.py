"""Time to the paper's 14.7 %: the online recipe against Stable-Baselines3's SAC, each on one thread.

Both learn on the same trace and supervised simulator, and are scored alike on another trace. Imports,
compiling and scoring are not timed; building the learner and its simulator is. Stable-Baselines3 gets normalised
observations, and runs both with its defaults and with the online recipe's settings. It has one learning rate, so
there its actor takes the critics', and it warms up on uniform actions where hil stays near zero residual.

A constant residual already passes 14.7 %. `--target 0.2` needs a policy that depends on the state.
"""

import argparse
import time
from itertools import count

import gymnasium
import numpy as np
import torch
from stable_baselines3 import SAC

from hil.gym import RigEnv
from hil.rigs.rig import load_rig
from hil.simulator import Simulation
from hil.training.learners import new_learner
from hil.training.recipes import load_recipe
from hil.training.simulated import LearnerRun, learn

GROWTH = 1.15  # of the decisions, from one scoring to the next


def ours(rig, recipe, train, test, seed):
    learner = new_learner(rig, recipe, seed)

    def error():
        return LearnerRun(Simulation(rig, test), learner, explore=False).finish().mae

    for _ in learn(rig, recipe, learner, train, seed):
        yield learner.transitions, error


def theirs(rig, recipe, train, test, seed, **options):
    env = RigEnv(rig, cycle=train)
    scale = env.observation_scale
    scaled = gymnasium.wrappers.TransformObservation(env, lambda seen: seen / scale, env.observation_space)
    model = SAC("MlpPolicy", scaled, seed=seed, **options)

    def error():
        simulation = Simulation(rig, test)
        while simulation.next_decision():
            action, _ = model.predict(simulation.observation / scale, deterministic=True)
            simulation.act_all(action.astype(float))
        return simulation.mae

    for _ in count():
        model.learn(recipe.decisions_per_round, reset_num_timesteps=False, log_interval=None)
        yield model.num_timesteps, error


def theirs_tuned(rig, recipe, train, test, seed):
    settings = recipe.learner
    return theirs(
        rig,
        recipe,
        train,
        test,
        seed,
        learning_rate=settings.critic_rate,
        learning_starts=settings.warm_up,
        batch_size=settings.batch,
        tau=settings.target_smoothing,
        gamma=settings.discount(rig.signature.hold_s, max(rig.kind.preview_s)),
        gradient_steps=round(settings.updates_per_transition),
        ent_coef=f"auto_{settings.temperature_initial}",
        target_entropy=settings.entropy_per_output * len(rig.level_outputs),
        policy_kwargs={"net_arch": {"pi": list(settings.actor_common), "qf": list(settings.critic_hidden)}},
    )


def time_to_target(rounds, base_mae, target, limit_s):
    """CPU seconds, wall seconds, decisions, and the improvement then."""
    spent, due = np.zeros(2), 100
    while True:
        began = np.array([time.process_time(), time.perf_counter()])
        decisions, error = next(rounds)
        spent += np.array([time.process_time(), time.perf_counter()]) - began
        if decisions >= due or spent[0] > limit_s:
            due, improvement = decisions * GROWTH, 1 - error() / base_mae
            if improvement >= target or spent[0] > limit_s:
                return *spent, decisions, improvement


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--target", type=float, default=0.147, help="The improvement to reach")
    parser.add_argument("--limit-s", type=float, default=25, help="CPU time after which a run is given up")
    parser.add_argument("--train-cycle", default="modal:1:19800")
    parser.add_argument("--test-cycle", default="modal:2:1200")
    given = parser.parse_args()
    torch.set_num_threads(1)
    rig, recipe = load_rig(), load_recipe("online", {"plant_hours": 1000})
    train, test = rig.reference(given.train_cycle), rig.reference(given.test_cycle)
    base_mae, times = Simulation(rig, test).run_constant().mae, {}
    learners = {"hil online": ours, "SB3 SAC, our settings": theirs_tuned, "SB3 SAC, its defaults": theirs}
    for name, learner in learners.items():
        next(learner(rig, recipe, train, test, 0))
        runs = [
            time_to_target(learner(rig, recipe, train, test, seed), base_mae, given.target, given.limit_s)
            for seed in range(given.seeds)
        ]
        for seed, (cpu_s, wall_s, decisions, improvement) in enumerate(runs):
            print(
                f"{name}, seed {seed}: {improvement:.1%} after {cpu_s:.2f} s of CPU, {wall_s:.2f} s of wall time "
                f"and {decisions * rig.signature.hold_s / 60:.0f} plant minutes"
                + ("" if improvement >= given.target else " (given up)"),
                flush=True,
            )
        times[name] = np.median([run[:2] for run in runs], axis=0)
        if name != "hil online":
            at_least = "at least " * any(run[-1] < given.target for run in runs)
            cpu, wall = times[name] / times["hil online"]
            print(f"{name}: median {at_least}{cpu:.1f} times hil's CPU time, {wall:.1f} times its wall time")


if __name__ == "__main__":
    main()
