"""Iterative learning of a feedforward for a repeated trace. The mathematics is in `policies.ilc`."""
