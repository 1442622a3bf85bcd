"""What the benchmarks share: the packaged binary, case files, and the cost of one command."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterable
from dataclasses import astuple, dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


@dataclass
class Cost:
    seconds: float
    mebibytes: float
    # Processor time, over all threads.
    user_seconds: float
    kernel_seconds: float

    def __str__(self) -> str:
        took = f"{self.seconds * 1000:.0f} ms" if self.seconds < 3 else f"{self.seconds:.1f} s"
        return f"{took}, {self.mebibytes:.0f} MiB"


def binary() -> str:
    """The binary that `EVALCTL` names, or else that of `.ci/dist`, made now unless it is fresh."""
    if named := os.environ.get("EVALCTL"):
        return str(Path(named).resolve())
    built = ROOT / "target/dist/bin/evalctl"
    sources = [*ROOT.glob("Cargo.*"), *ROOT.glob("src/**/*")]
    if not built.exists() or built.stat().st_mtime < max(it.stat().st_mtime for it in sources):
        subprocess.run([ROOT / ".ci/dist"], check=True, stdout=sys.stderr)
    return str(built)


def write_lines(path: Path, rows: Iterable[object]) -> None:
    with path.open("w") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)


def cost(*command: str | Path, folder: Path | None = None) -> Cost:
    """The time and peak resident memory of a command, which must succeed."""
    started = time.perf_counter()
    child = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    seconds = time.perf_counter() - started
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode != 0:
        sys.exit(f"`{command[0]}` ended with {child.returncode}")
    return Cost(seconds, usage.ru_maxrss / 1024, usage.ru_utime, usage.ru_stime)


def median(runs: Iterable[Cost]) -> Cost:
    return Cost(*map(statistics.median, zip(*map(astuple, runs))))
