"""Progress on standard error: a bar on a terminal, otherwise a line for each tenth."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Progress = Callable[[float, str], None]  # the fraction done, and how it goes


@contextmanager
def show_progress(title: str, lines: int = 10) -> Iterator[Progress]:
    if sys.stderr.isatty():
        from rich import progress
        from rich.console import Console

        columns = (
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(20),
            progress.TaskProgressColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("{task.fields[text]}", markup=False),
        )
        with progress.Progress(*columns, console=Console(stderr=True), refresh_per_second=4) as bar:
            task = bar.add_task(title, total=1.0, text="")
            yield lambda done, text: bar.update(task, completed=done, text=text)
        return
    printed = 0

    def print_line(done: float, text: str) -> None:
        nonlocal printed
        if int(done * lines + 1e-9) > printed:
            printed = int(done * lines + 1e-9)
            print(f"{title} {done:4.0%}  {text}", file=sys.stderr, flush=True)

    yield print_line
