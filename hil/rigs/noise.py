"""Sensor noise that each simulated plant draws from a generator of its own, alike in Python and compiled."""

from math import cos, log, pi, sqrt

from safety.core.records import Record

MODULUS = 2**31 - 1


def uniform(z: Record) -> float:
    """Park and Miller's minimal standard generator: strictly between 0 and 1."""
    z.random = (int(z.random) * 48271) % MODULUS
    return float(z.random / MODULUS)


def normal(z: Record) -> float:
    return sqrt(-2.0 * log(uniform(z))) * cos(2.0 * pi * uniform(z))
