"""Which failures are the user's to mend, and what to tell them."""

import sys

from firmware_bridge.errors import BridgeError, SetupError
from hil.errors import HilError
from policies.errors import BadPolicyFile, PolicyError

EXTRAS = {
    "train": ("torch", "gymnasium", "tensorboard"),
    "study": ("dask", "distributed"),
    "design": ("control",),
    "export": ("pyarrow", "asammdf"),
    "canopen": ("canopen",),
}


def explain(error: BaseException) -> tuple[str, int] | None:
    """The message and exit status for a failure that is not a bug of ours."""
    if isinstance(error, HilError):
        return str(error), error.exit_status
    if any(name.startswith("hil_rig_") for name in sys.modules):  # a user's own rig is loaded
        from hil.rigs.rehearsal import describe

        if text := describe(error):
            return text, 2
    if isinstance(error, BridgeError | PolicyError):
        return str(error), 2 if isinstance(error, SetupError | BadPolicyFile) else 1
    if isinstance(error, ModuleNotFoundError):
        package = (error.name or "").partition(".")[0]
        for extra in (extra for extra, packages in EXTRAS.items() if package in packages):
            return (
                f"This needs {package}. In hil's checkout, run: {sys.executable} -m pip install '.[{extra}]'",
                1,
            )
    if isinstance(error, RuntimeError) and "home directory" in str(error):
        return "A path begins with ~ and the name of no user here. Write it in full.", 2
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}" if error.filename else str(error), 1
    return None
