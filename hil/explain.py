"""Which failures are the user's to mend, and what to tell them."""

import re
import shlex
import sys

from firmware_bridge.errors import BridgeError, SetupError
from hil.errors import HilError
from policies.errors import BadPolicyFile, PolicyError


def install_line(module: str) -> str | None:
    """For the smallest extra that brings this module. It names the packages, since hil is not on PyPI."""
    from importlib.metadata import requires

    extras: dict[str, list[str]] = {}
    for requirement in requires("hil") or ():
        package, _, marker = requirement.partition(";")
        if "extra" in marker and not package.startswith("hil["):
            extras.setdefault(marker.strip(), []).append(package.strip())
    fitting = [
        packages for packages in extras.values() if module in re.findall(r"[\w-]+", " ".join(packages))
    ]
    return shlex.join([sys.executable, "-m", "pip", "install", *min(fitting, key=len)]) if fitting else None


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
        if line := install_line(package):
            return f"This needs {package}. Run: {line}", 1
    if isinstance(error, RuntimeError) and "home directory" in str(error):
        return "A path begins with ~ and the name of no user here. Write it in full.", 2
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}" if error.filename else str(error), 1
    return None
