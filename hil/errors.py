"""Errors that end a command with a message instead of a traceback."""


class HilError(Exception):
    """Says what is wrong, where, and what to do next."""

    exit_status = 1


class Refused(HilError):
    """The request is understood, but cannot or must not be carried out."""


class BadInput(HilError):
    """A file, option or value is wrong."""

    exit_status = 2
