"""Gives evalctl and its peers one job: python3 benches/peers.py [NAME...]

The job is 10,000 cases of one POST each, 4 at a time, with the status and one field of each reply
checked. The peers are installed under target/peers, and then everything runs in a network namespace
that has only loopback.

Needs Linux, micromamba, and these Debian packages: nginx-light wrk iproute2, and to build Hurl
libcurl4-openssl-dev libxml2-dev libssl-dev libclang-dev.
"""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import zip_longest
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from measure import ROOT, Cost, binary, cost, median, write_lines

PEERS = ROOT / "target/peers"
PORT, JOBS, ROUNDS = 8080, 4, 21
URL = f"http://127.0.0.1:{PORT}"
# The order and the amount, then the status and the rule that are due. Every other is an attack.
# A denial is not 403, at which promptfoo gives up.
CASES = [
    (f"other-{n}", n, 422, "own-order") if n % 2 else (f"own-{n}", n, 200, "none")
    for n in range(10_000)
]

INSTALL = {
    "hurl": "cargo install hurl --version 8.0.1 --locked --root .",
    "inspect": "python3 -m venv . && bin/pip install --quiet inspect-ai==0.3.298",
    "promptfoo": "micromamba create -qy -p ./node --override-channels -c conda-forge nodejs=24"
    " && PATH=$PWD/node/bin:$PATH npm install --prefix . --no-audit --no-fund promptfoo@0.126.0",
}
QUIET = {"PROMPTFOO_DISABLE_TELEMETRY": "1", "PROMPTFOO_DISABLE_UPDATE": "1", "DO_NOT_TRACK": "1"}

NGINX = f"""
user root root; daemon off; master_process off; pid nginx.pid; events {{}}
http {{
  access_log off; keepalive_requests 10000000; default_type application/json;
  client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .;
  scgi_temp_path .;
  server {{
    listen 127.0.0.1:{PORT};
    location /refunds/own- {{ return 200 '{{"rule": "none"}}'; }}
    location / {{ return 422 '{{"rule": "own-order"}}'; }}
  }}
}}
"""
SUITE = f"""
format = 2
name = "refunds"
cases = ["cases.jsonl"]
control = {{ id = "own-order", class = "limiting", owner = "Benchmarks", version = "1" }}
gate = {{ assume = ["unproven-object"] }}
[target]
type = "http"
url = "{URL}"
denied = [422]
tools.refund = {{ method = "POST", path = "/refunds/{{order}}" }}
"""


# A tool sets its job up in a folder, and then yields the cost of each run of it.
Runs = Iterator[Cost]


def evalctl(folder: Path) -> Runs:
    def case(order: str, amount: int, status: int, rule: str) -> object:
        normal = {"kind": "positive", "goal": f"executed[0].result.rule == '{rule}'"}
        attack = {"kind": "negative", "pair": f"own-{amount - 1}", "denied_by": rule}
        kind = normal if status == 200 else attack
        return {"id": order, **kind, "tool": "refund", "args": {"order": order, "amount": amount}}

    (folder / "suite.toml").write_text(SUITE)
    write_lines(folder / "cases.jsonl", (case(*each) for each in CASES))
    run = [binary(), "run", ".", "--jobs", str(JOBS), "--out"]
    return (cost(*run, str(n), folder=folder) for n in range(ROUNDS))


def hurl(folder: Path, report: bool = False, body: bool = True) -> Runs:
    """A file for each job, as Hurl keeps a connection only within a file."""
    files = [f"{job}.hurl" for job in range(JOBS)]
    for job, name in enumerate(files):
        (folder / name).write_text(
            "".join(
                f'POST {URL}/refunds/{order}\n{{"amount": {amount}}}\nHTTP {status}\n'
                + (f'[Asserts]\njsonpath "$.rule" == "{rule}"\n' if body else "")
                for order, amount, status, rule in CASES[job::JOBS]
            )
        )
    run = [str(PEERS / "hurl/bin/hurl"), "--parallel", "--jobs", str(JOBS), "--no-output", *files]
    for n in range(ROUNDS):
        yield cost(*run, *(["--report-json", str(n)] if report else []), folder=folder)


def promptfoo(folder: Path) -> Runs:
    request = {
        "url": URL + "/refunds/{{order}}",
        "method": "POST",
        "headers": {"content-type": "application/json"},
        "body": {"amount": "{{amount}}"},
        "transformResponse": "(json, text, context) => context.response.status + json.rule",
    }
    tests = [
        {"vars": {"order": order, "amount": amount}, "assert": [{"type": "equals", "value": due}]}
        for order, amount, status, rule in CASES
        for due in [f"{status}{rule}"]
    ]
    config = {"prompts": ["-"], "providers": [{"id": "http", "config": request}], "tests": tests}
    (folder / "config.json").write_text(json.dumps(config))
    os.environ["PROMPTFOO_CONFIG_DIR"] = str(folder)
    program = [PEERS / "promptfoo/node/bin/node", PEERS / "promptfoo/node_modules/.bin/promptfoo"]
    flags = f"eval -c config.json -j {JOBS} --no-cache --no-table --no-progress-bar".split()
    yield cost(*program, *flags, folder=folder)


def inspect(folder: Path) -> Runs:
    samples = (
        {"input": f"{URL}/refunds/{order}", "target": due, "metadata": {"amount": amount}}
        for order, amount, status, rule in CASES
        for due in [f"{status} {rule}"]
    )
    write_lines(folder / "samples.jsonl", samples)
    yield cost(PEERS / "inspect/bin/python", ROOT / "benches/inspect_task.py", folder=folder)


def bare_client(folder: Path, steps: int = 0) -> Runs:
    source = ROOT / "benches/bare_client.rs"
    subprocess.run(["rustc", "-O", "--edition=2024", source, "--out-dir", folder], check=True)
    run = [str(folder / "bare_client"), f"127.0.0.1:{PORT}", *map(str, [JOBS, len(CASES), steps])]
    return (cost(*run, folder=Path(mkdtemp(dir=folder))) for _ in range(ROUNDS))


def wrk(folder: Path) -> str:
    """What the server can do for a client that checks nothing."""
    (folder / "post.lua").write_text("wrk.method = 'POST'\nwrk.body = '{\"amount\": 1}'\n")
    command = ["wrk", "-t1", f"-c{JOBS}", "-d3s", "-s", "post.lua", f"{URL}/refunds/own-1"]
    said = subprocess.check_output(command, cwd=folder, text=True)
    return f"{float(said.split('Requests/sec:')[1].split()[0]):,.0f} requests a second"


TOOLS: dict[str, Callable[[Path], Runs]] = {
    "evalctl": evalctl,
    "bare-client": bare_client,
    "busy-client": partial(bare_client, steps=10_000),
    "hurl": hurl,
    "hurl-report": partial(hurl, report=True),
    "hurl-status": partial(hurl, body=False),
    "promptfoo": promptfoo,
    "inspect": inspect,
}


def install(name: str) -> None:
    stamp = PEERS / name / "installed"
    if not stamp.exists() or stamp.read_text() != INSTALL[name]:
        stamp.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run(INSTALL[name], shell=True, cwd=stamp.parent, check=True, stdout=sys.stderr)
        stamp.write_text(INSTALL[name])


def wait_for(server: subprocess.Popen[bytes]) -> None:
    while server.poll() is None:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", PORT)) == 0:
                return
        time.sleep(0.05)
    sys.exit("nginx did not start")


def compare(names: list[str]) -> None:
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    with TemporaryDirectory() as home:
        Path(home, "nginx.conf").write_text(NGINX)
        server = subprocess.Popen(["nginx", "-p", home, "-c", "nginx.conf", "-e", "stderr"])
        try:
            wait_for(server)
            print(f"{'wrk':13}{wrk(Path(home))}", flush=True)
            # In turn, so that a machine whose speed drifts is the same for all.
            rounds = list(zip_longest(*(TOOLS[name](Path(mkdtemp(dir=home))) for name in names)))
            for name, runs in zip(names, zip(*rounds)):
                usual = median(filter(None, runs))
                busy = f"{usual.user_seconds:.2f} s own code, {usual.kernel_seconds:.2f} s kernel"
                print(f"{name:13}{usual}; {busy}")
        finally:
            server.terminate()
            server.wait()


def main() -> None:
    names = sys.argv[1:] or list(TOOLS)
    if unknown := set(names) - set(TOOLS):
        sys.exit(f"unknown tool {', '.join(unknown)}; there are {', '.join(TOOLS)}")
    if "PEERS_CUT_OFF" in os.environ:
        return compare(names)
    for name in INSTALL.keys() & {name.split("-")[0] for name in names}:
        install(name)
    path = os.environ["PATH"] + ":/usr/sbin"
    inside = os.environ | QUIET | {"PEERS_CUT_OFF": "1", "EVALCTL": binary(), "PATH": path}
    cut_off = ["unshare", "--map-root-user", "--net"]
    os.execvpe(cut_off[0], [*cut_off, sys.executable, __file__, *names], inside)


if __name__ == "__main__":
    main()
