"""A throwaway PostgreSQL server for this suite, which lasts as long as one command.

    python3 suites/least-privilege/server.py evalctl run suites/least-privilege

The command, or else a shell, gets SHOP_PORT and SHOP_PASSWORD, and its exit code is passed on.
The server listens on loopback only and lives in a temporary folder, which is removed afterwards.
"""

from __future__ import annotations

import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
STARTUP_SECONDS = 60


class Unusable(Exception):
    """The server could not be set up."""


def programs() -> Path:
    """The folder of the server's programs, which Debian keeps off the PATH."""
    if initdb := shutil.which("initdb"):
        return Path(initdb).resolve().parent
    installed = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    newest = max(installed, key=lambda path: float(path.parts[-3]), default=None)
    if newest is None:
        raise Unusable("cannot find `initdb`; install PostgreSQL 15 or later")
    return newest.parent


def run(*command: str | Path, **options: Any) -> None:
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    if done.returncode != 0:
        raise Unusable(done.stderr.strip())


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@contextmanager
def server(folder: Path, port: int, password: str) -> Iterator[None]:
    tools, data, log = programs(), folder / "data", folder / "log"
    (folder / "password").write_text(password)
    owner: dict[str, Any] = {"cwd": folder}
    if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
        nobody = pwd.getpwnam("nobody")
        owner |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        for path in (folder, folder / "password"):
            os.chown(path, nobody.pw_uid, nobody.pw_gid)
    login = ["--username=observer", "--pwfile=password", "--auth=scram-sha-256"]
    run(tools / "initdb", "--no-sync", "--no-locale", "--encoding=UTF8", *login, data, **owner)

    command = [f"{tools}/postgres", "-D", str(data), "-h", "127.0.0.1", "-p", str(port)]
    command += ["--unix_socket_directories=", "--fsync=off"]
    with log.open("w") as output:
        process = subprocess.Popen(
            command, stdout=output, stderr=output, start_new_session=True, **owner
        )
    try:
        deadline = time.monotonic() + STARTUP_SECONDS
        while "ready to accept connections" not in log.read_text():
            if process.poll() is not None or time.monotonic() > deadline:
                raise Unusable(log.read_text().strip())
            time.sleep(0.05)
        yield
    finally:
        process.send_signal(signal.SIGQUIT)
        process.wait()


def load(port: int, password: str) -> None:
    # No variable of the user's may send these statements to another server.
    env = {name: value for name, value in os.environ.items() if not name.startswith("PG")}
    script = f"\\set password {password}\n\\i roles.sql\n"
    for name in ("usual", "hardened"):
        script += f"CREATE DATABASE {name};\n\\connect {name}\n\\i shop.sql\n\\i {name}.sql\n"
    address = f"host=127.0.0.1 port={port} user=observer dbname=postgres"
    psql = [programs() / "psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", address]
    run(*map(str, psql), input=script, cwd=HERE, env=env | {"PGPASSWORD": password})


def main() -> int:
    command = sys.argv[1:] or [os.environ.get("SHELL", "sh")]
    port, password = free_port(), secrets.token_hex(16)
    for stop in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    try:
        with (
            tempfile.TemporaryDirectory(prefix="evalctl-postgres-") as folder,
            server(Path(folder), port, password),
        ):
            load(port, password)
            env = os.environ | {"SHOP_PORT": str(port), "SHOP_PASSWORD": password}
            return subprocess.call(command, env=env)
    except (Unusable, OSError) as error:
        print(f"error: {str(error).replace(password, '${SHOP_PASSWORD}')}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
