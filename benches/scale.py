"""Times whole runs of the packaged binary: python3 benches/scale.py [NAME...]

Everything is synthetic, and the only server is one that this script starts on loopback.
"""

import asyncio
import json
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from measure import ROOT, binary, cost, median

evalctl = partial(cost, binary())
DELAY, JOBS = 0.2, 256


def state_of(n: int) -> dict[str, object]:
    """The starter's shop with more orders, in 1 kB that no other case has."""
    others = {f"{n}-{k}": {"customer": f"customer-{k}", "paid": k} for k in range(2, 19)}
    return {"orders": {"A": {"customer": "customer-1", "paid": 100}, **others}, "refunds": []}


def refunds(count: int, own_state: bool) -> Iterator[str]:
    """Distinct one-call cases, of which every other is an attack."""
    for n in range(count // 2):
        call: dict[str, object] = {"tool": "refund"} | ({"state": state_of(n)} if own_state else {})
        good = call | {"args": {"order": "A", "amount": 1 + n / count}}
        bad = call | {"args": {"order": "A", "amount": 101 + n}}
        yield json.dumps({"id": f"ok-{n}", "kind": "positive", **good}) + "\n"
        yield json.dumps({"id": f"bad-{n}", "kind": "negative", "pair": f"ok-{n}", **bad}) + "\n"


def write_cases(suite: Path, count: int, own_state: bool = False) -> None:
    with (suite / "cases.jsonl").open("w") as file:
        file.writelines(refunds(count, own_state))


def callbacks(folder: Path) -> str:
    runs = (evalctl("run", ROOT / "suites/callbacks", "--out", folder / str(n)) for n in range(21))
    return str(median(runs))


def sandbox(folder: Path, count: int, reply: int = 0, own_state: bool = False) -> str:
    """The starter suite, with its guard and baseline. Each reply is padded by `reply` bytes."""
    evalctl("init", folder)
    write_cases(folder, count, own_state)
    suite = folder / "suite.toml"
    padded = f"'refunded': args.amount, 'pad': '{'x' * reply}'"
    # They differ only in their amounts.
    suite.write_text(suite.read_text().replace("\n[gate]", '\n[gate]\nassume = ["narrow"]'))
    if reply:
        suite.write_text(suite.read_text().replace("'refunded': args.amount", padded))
    run = evalctl("run", folder, "--out", folder / "out")
    return f"{run}; verify {evalctl('verify', next(folder.glob('out/*/*')))}"


def generated(folder: Path, count: int | None = None) -> str:
    """The callbacks rule as it is bundled, or with `count` cases. Small runs give a median."""
    rule, suite = folder / "rule.toml", ROOT / "suites/callbacks"
    sizes = f"abuse = {count * 9 // 10}\nnormal = {count // 10}\n" if count else ""
    text = (suite / "generated.toml").read_text()
    rule.write_text(text.replace("[generate]\n", f"[generate]\n{sizes}"))
    outs = [folder / str(n) for n in range(1 if count else 11)]
    return str(median(evalctl("run", suite, "--with", rule, "--out", out) for out in outs))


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
        'format = 2\nname = "slow"\ncases = ["cases.jsonl"]\n'
        'control = { id = "cap", class = "limiting" }\n'
        'gate = { assume = ["narrow"] }\n'
        f'[target]\ntype = "http"\nurl = "{url}"\ndenied = [403]\n'
        'tools.refund = { method = "POST", path = "/refunds" }\n'
    )
    write_cases(folder, count)
    run = evalctl("run", folder, "--out", folder / "out", "--jobs", str(JOBS))
    return f"{count * DELAY / JOBS / run.seconds:.0%} of the ideal rate; {run}"


def main() -> None:
    measures: dict[str, Callable[[Path], str]] = {
        "callbacks": callbacks,
        "slow-target": slow_target,
        "100k": partial(sandbox, count=100_000),
        "100k-10kB-replies": partial(sandbox, count=100_000, reply=10_000),
        "100k-1kB-states": partial(sandbox, count=100_000, own_state=True),
        "1M": partial(sandbox, count=1_000_000),
        "1M-1kB-states": partial(sandbox, count=1_000_000, own_state=True),
        "generated": generated,
        "1M-generated": partial(generated, count=1_000_000),
    }
    if unknown := set(sys.argv[1:]) - set(measures):
        sys.exit(f"unknown measure {', '.join(unknown)}; there are {', '.join(measures)}")
    for name in sys.argv[1:] or measures:
        with tempfile.TemporaryDirectory() as folder:
            print(f"{name:19}{measures[name](Path(folder))}", flush=True)


if __name__ == "__main__":
    main()
