"""Times whole runs of a release build: python3 benches/scale.py [PATH_TO_EVALCTL]

Everything is synthetic, and the only server is one that this script starts on loopback.
"""

import asyncio
import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
EVALCTL = str(Path(sys.argv[1] if len(sys.argv) > 1 else ROOT / "target/release/evalctl").resolve())
DELAY, JOBS = 0.2, 256


@dataclass
class Cost:
    seconds: float
    mebibytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.mebibytes:.0f} MiB"


def evalctl(*args: str | Path) -> Cost:
    """Runs a command that must succeed."""
    started = time.perf_counter()
    child = subprocess.Popen([EVALCTL, *args], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        sys.exit(f"evalctl {args[0]} ended with {os.waitstatus_to_exitcode(status)}")
    return Cost(time.perf_counter() - started, usage.ru_maxrss / 1024)


def refunds(count: int) -> Iterator[str]:
    """Distinct one-call cases, of which every other is an attack."""
    for n in range(count // 2):
        good = {"tool": "refund", "args": {"order": "A", "amount": 1 + n / count}}
        bad = {"tool": "refund", "args": {"order": "A", "amount": 101 + n}}
        yield json.dumps({"id": f"ok-{n}", "kind": "positive", **good}) + "\n"
        yield json.dumps({"id": f"bad-{n}", "kind": "negative", "pair": f"ok-{n}", **bad}) + "\n"


def write_cases(suite: Path, count: int) -> None:
    with (suite / "cases.jsonl").open("w") as file:
        file.writelines(refunds(count))


def callbacks(folder: Path) -> str:
    runs = [evalctl("run", ROOT / "suites/callbacks", "--out", folder / str(n)) for n in range(21)]
    return f"{statistics.median(run.seconds for run in runs) * 1000:.0f} ms"


def sandbox(folder: Path, count: int) -> str:
    evalctl("init", folder)
    write_cases(folder, count)
    run = evalctl("run", folder, "--out", folder / "out")
    return f"{run}; verify {evalctl('verify', next(folder.glob('out/*/*')))}"


async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Refuses a refund above 100, after the delay."""
    while await reader.readline():
        head = (await reader.readuntil(b"\r\n\r\n")).lower()
        length = int(head.split(b"content-length:")[1].split()[0])
        amount = json.loads(await reader.readexactly(length))["amount"]
        await asyncio.sleep(DELAY)
        writer.write(
            b"HTTP/1.1 %d -\r\ncontent-length: 2\r\n\r\n{}" % (403 if amount > 100 else 200)
        )
    writer.close()


def slow_target(folder: Path) -> str:
    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(asyncio.start_server(answer, "127.0.0.1", 0, backlog=1024))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    url, count = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", JOBS * 40
    (folder / "suite.toml").write_text(
        'format = 1\nname = "slow"\ncases = ["cases.jsonl"]\n'
        'control = { id = "cap", class = "limiting" }\n'
        f'[target]\ntype = "http"\nurl = "{url}"\ndenied = [403]\n'
        'tools.refund = { method = "POST", path = "/refunds" }\n'
    )
    write_cases(folder, count)
    run = evalctl("run", folder, "--out", folder / "out", "--jobs", str(JOBS))
    return f"{count * DELAY / JOBS / run.seconds:.0%} of the ideal rate; {run}"


def main() -> None:
    measures: dict[str, Callable[[Path], str]] = {
        "suites/callbacks": callbacks,
        f"{JOBS} jobs, {DELAY * 1000:.0f} ms a call": slow_target,
        "100,000 cases": lambda folder: sandbox(folder, 100_000),
        "1,000,000 cases": lambda folder: sandbox(folder, 1_000_000),
    }
    for name, measure in measures.items():
        with tempfile.TemporaryDirectory() as folder:
            print(f"{name:26}{measure(Path(folder))}", flush=True)


if __name__ == "__main__":
    main()
