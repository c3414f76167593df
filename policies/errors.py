"""Errors about policies. Each says what is wrong and what to do next."""


class PolicyError(Exception):
    """A policy cannot be used, or the store refuses a request."""


class BadPolicyFile(PolicyError):
    """The file is missing, damaged or not a policy."""
