"""Where jobs run: in this process, in local ones, or on a Dask cluster. Each gives results as they finish."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Generator, Sequence
from concurrent import futures

from hil.errors import BadInput, Refused
from hil.study.plan import Job
from hil.study.trial import run_job

CONNECT_S = 10

Finished = Generator[tuple[Job, str], None, None]


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent, and end with it even if it is killed."""
    parent = multiprocessing.parent_process()
    assert parent is not None

    def wait() -> None:
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait, daemon=True).start()


def run_locally(jobs: Sequence[Job], workers: int | None) -> Finished:
    workers = min(len(jobs), workers or len(os.sched_getaffinity(0)))
    if workers <= 1:
        yield from ((job, run_job(job)) for job in jobs)
        return
    others = set(multiprocessing.active_children())
    pool = futures.ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _follow_parent)
    try:
        submitted = {pool.submit(run_job, job): job for job in jobs}
        for future in futures.as_completed(submitted):
            yield submitted[future], future.result()
    except futures.BrokenExecutor:
        raise Refused(
            "A worker was killed, perhaps for memory. Run the study again with fewer --workers."
        ) from None
    finally:
        for process in set(multiprocessing.active_children()) - others:
            process.terminate()
        pool.shutdown(cancel_futures=True)


def run_on_cluster(jobs: Sequence[Job], scheduler: str) -> Finished:
    from distributed import Client, KilledWorker, as_completed

    try:
        client = Client(scheduler, timeout=CONNECT_S, set_as_default=False)
    except ValueError as error:
        raise BadInput(f"--scheduler {scheduler}: {error}. Write tcp://HOST:PORT.") from None
    except OSError:
        raise Refused(
            f"No Dask scheduler answers at {scheduler}. Start one, or leave --scheduler out."
        ) from None
    with client:
        submitted = {
            client.submit(run_job, job, key=f"hil-{job.key}", priority=-place): job
            for place, job in enumerate(jobs)
        }
        try:
            for future in as_completed(submitted, loop=client.loop):
                yield submitted[future], future.result()
        except (KilledWorker, futures.CancelledError) as error:
            raise Refused(f"The cluster lost a job ({error}). Run the study again to resume.") from None
