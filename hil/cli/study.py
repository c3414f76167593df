"""`hil study`."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from hil.cli.options import JsonOption, SetOption, SpeedColumnOption, SpeedUnitOption, emit, notice
from hil.errors import BadInput


def command(
    name: Annotated[str, typer.Argument(metavar="NAME|FILE", help="A study file, or paper or online.")],
    out: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="For results and report; by default ./study-NAME.")
    ] = None,
    seeds: Annotated[int | None, typer.Option(min=1, max=1000, help="This many for every variant.")] = None,
    only: Annotated[list[str] | None, typer.Option(metavar="VARIANT", help="Leave out the others.")] = None,
    workers: Annotated[
        int | None, typer.Option(min=1, max=1024, help="Local processes; by default one per core.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")
    ] = None,
    report_only: Annotated[bool, typer.Option("--report-only", help="Show what has run so far.")] = False,
    rig: Annotated[str | None, typer.Option(metavar="NAME|FILE", help="In place of the study's.")] = None,
    train_cycle: Annotated[str | None, typer.Option(metavar="NAME|FILE", help="Likewise.")] = None,
    test_cycle: Annotated[str | None, typer.Option(metavar="NAME|FILE", help="Likewise.")] = None,
    speed_column: SpeedColumnOption = None,
    speed_unit: SpeedUnitOption = None,
    settings: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train and score many seeds of many variants. The same command resumes a study that was cut short."""
    from hil.study.display import as_page, as_text
    from hil.study.plan import load_study
    from hil.study.results import Results
    from hil.study.summary import summarise
    from hil.study.workers import run_locally, run_on_cluster
    from hil.training.progress import show_progress

    if workers and scheduler:
        raise BadInput("--workers counts local processes, and --scheduler uses none. Give one of them.")
    options = {"rig": rig, "train_cycle": train_cycle, "test_cycle": test_cycle}
    given = {key: value for key, value in options.items() if value is not None}
    study = load_study(name, given, settings or (), only or (), seeds, (speed_column, speed_unit))
    if study.constant.train.digest == study.constant.test.digest:
        notice("The test trace is the training trace, so the figures say nothing of other traces.")
    folder = (out or Path(f"study-{study.name}")).expanduser()
    results, planned = Results(folder), study.jobs()
    names = {job.key: variant for variant, job in planned}
    jobs = [job for _, job in planned if results.get(job) is None]
    if jobs and not report_only:
        notice(f"{len(jobs)} of {len(planned)} runs to do. Each is saved in {folder} as it ends.")
        finished = run_on_cluster(jobs, scheduler) if scheduler else run_locally(jobs, workers)
        with closing(finished), show_progress("Study", lines=len(jobs)) as progress:
            for count, (job, result) in enumerate(finished, 1):
                results.put(job, result)
                progress(count / len(jobs), f"{names[job.key]}, seed {job.seed}")
    summary = summarise(study, results)
    report = as_page(study, summary, results).write(folder / f"{study.name}.html")
    emit(as_json, summary.figures() | {"report": report}, f"{as_text(summary)}\nPlots: {report}")
