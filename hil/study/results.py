"""The study's folder: one small file for each finished job, which is all that resuming needs."""

from pathlib import Path

from pydantic import ValidationError

from hil.errors import BadInput
from hil.study.plan import Job
from hil.study.trial import Result
from policies.files import write_atomically


class Results:
    def __init__(self, folder: Path) -> None:
        self._folder = folder / "results"
        self._read: dict[str, Result] = {}
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise BadInput(f"--out: cannot make the folder {self._folder}: {error.strerror}.") from None

    def get(self, job: Job) -> Result | None:
        path = self._folder / f"{job.key}.json"
        if job.key not in self._read and path.exists():
            try:
                self._read[job.key] = Result.model_validate_json(path.read_bytes())
            except ValidationError:
                raise BadInput(
                    f"{path} is damaged or of another format. Delete it to run that seed again."
                ) from None
        return self._read.get(job.key)

    def put(self, job: Job, text: str) -> None:
        write_atomically(self._folder / f"{job.key}.json", text.encode())
