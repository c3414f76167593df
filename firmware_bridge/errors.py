"""What can go wrong with a drive or its wire. Importable without numpy, for the emergency stop."""


class BridgeError(Exception):
    """Says what is wrong with a drive or its wire, and what to do next."""


class LinkError(BridgeError):
    """The wire failed, or cannot be opened."""


class Congested(LinkError):
    """The far end takes no more data."""


class NoAnswer(LinkError):
    """The wire works, but a drive does not reply."""


class SetupError(BridgeError):
    """The configuration cannot work with this drive."""
