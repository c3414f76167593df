"""`hil dashboard`"""

import sys
import threading
from contextlib import suppress
from typing import Annotated

import typer

from hil.errors import Refused
from hil.home import Home


def command(
    port: Annotated[int, typer.Option(min=0, max=65535, help="On 127.0.0.1. By default any free one.")] = 0,
    until_input_ends: Annotated[bool, typer.Option("--until-input-ends", hidden=True)] = False,
) -> None:
    """Serve a live page for this home's service, and print its address. It follows one run after another."""
    from hil.dashboard.server import Dashboard

    try:
        server = Dashboard(Home(), port)
    except OSError as error:
        raise Refused(f"Cannot serve on port {port}: {error.strerror}. Choose another with --port.") from None

    def end_with_input() -> None:
        sys.stdin.read()
        server.shutdown()

    if until_input_ends:
        threading.Thread(target=end_with_input, daemon=True).start()
    print(f"Dashboard: {server.url}", flush=True)
    with server, suppress(KeyboardInterrupt):
        server.serve_forever()
