"""Work in other Python processes, on any platform, without running the caller's script again."""

import io
import os
import pickle
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import cloudpickle

from metabelief.core import catalog

Result = TypeVar("Result")

_POLL_SECONDS = 0.05


class _Pickler(cloudpickle.Pickler):
    """Sends a class or function from a user's `file.py` as that file's path, which no import could find."""

    def reducer_override(self, obj: Any) -> Any:
        if callable(obj) and (file := catalog.file_of(obj)):
            return catalog.from_file, (file, obj.__name__)
        return super().reducer_override(obj)


def pack(value: Any) -> bytes:
    """`value` for `pickle.loads` in another process. Lambdas, and classes from a script or notebook, travel too."""
    buffer = io.BytesIO()
    try:
        _Pickler(buffer).dump(value)
    except (TypeError, pickle.PicklingError) as error:
        raise ValueError(f"this needs several processes, but cannot be copied to them: {error}") from None
    return buffer.getvalue()


def run_in_processes(
    jobs: Sequence[Callable[[], Result]], *, arguments: Sequence[str] = (), variables: Mapping[str, str]
) -> list[Result]:
    """The result of each job, run at once in new interpreters with these command-line arguments and variables.

    The first to fail stops the others, and its exception is raised here. None outlives this process.
    """
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, str(number)) for number in range(len(jobs))]
        children: list[subprocess.Popen[bytes]] = []
        try:
            for file, job in zip(files, jobs, strict=True):
                file.write_bytes(pickle.dumps((os.getpid(), sys.path, pack(job))))
                environment = {**os.environ, **variables, "METABELIEF_JOB": str(file)}
                children.append(
                    subprocess.Popen([sys.executable, "-P", "-m", __name__, *arguments], env=environment)
                )
            while None in (codes := [child.poll() for child in children]) and not any(codes):
                time.sleep(_POLL_SECONDS)
        finally:
            for child in children:
                child.kill()
                child.wait()
        if not any(codes):
            return [pickle.loads(file.with_suffix(".result").read_bytes()) for file in files]
        # The others may have failed only because they lost contact with the first.
        errors = sorted(Path(folder).glob("*.error"), key=lambda file: file.stat().st_mtime_ns)
        if errors and not any(code and code < 0 for code in codes):
            raise pickle.loads(errors[0].read_bytes())
        status = min(code for code in codes if code)
        raise ChildProcessError(f"a worker process died with status {status}; it may have run out of memory")


def _serve(file: Path) -> None:
    parent, sys.path[:], job = pickle.loads(file.read_bytes())
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    if os.name == "posix":  # elsewhere an orphan keeps its parent's id
        threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()
    try:
        file.with_suffix(".result").write_bytes(pack(pickle.loads(job)()))
    except (Exception, KeyboardInterrupt) as error:
        error.add_note("In a worker process:\n" + "".join(traceback.format_tb(error.__traceback__)))
        file.with_suffix(".error").write_bytes(pack(error))
        sys.exit(1)


def _exit_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(10 * _POLL_SECONDS)
    os._exit(1)


if __name__ == "__main__":
    _serve(Path(os.environ.pop("METABELIEF_JOB")))
