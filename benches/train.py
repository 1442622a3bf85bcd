"""Puts the binary that `EVALCTL` names through the usual jobs: python3 benches/train.py

`.ci/dist` counts what they execute, and has the compiler optimise for that. Everything is
synthetic, and the only server is one that this script starts on loopback.
"""

import json
import tempfile
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from measure import write_lines
from scale import callbacks, evalctl, generated, sandbox

USERS = ["ann", "bob"]
SUITE = """
format = 2
name = "orders"
cases = ["cases.jsonl"]
control = { id = "own-order", class = "limiting", version = "1" }
gate = { assume = ["unproven-object"] }
[target]
type = "http"
url = "URL"
denied = [403]
tools.get_order = { path = "/orders/{order}" }
tools.refund = { method = "POST", path = "/orders/{order}/refunds" }
principals.ann.headers.authorization = "ann"
principals.bob.headers.authorization = "bob"
"""


class Orders(BaseHTTPRequestHandler):
    """An order's id starts with its owner's name. Anyone may use those of `guest`."""

    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def do_GET(self) -> None:
        self.rfile.read(int(self.headers.get("content-length", 0)))
        order = self.path.split("/")[2]
        is_own = order.startswith(self.headers.get("authorization", "guest"))
        shown = {"id": order, "paid": 100, "note": "leave it at the door"}
        refusal = {"rule": "own-order"} | ({"hint": "not yours"} if self.command == "GET" else {})
        done = shown if self.command == "GET" else {"state": "refunded"}
        body = json.dumps(done if is_own else refusal).encode()
        self.send_response(200 if is_own else 403)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, format: str, *args: object) -> None:
        pass


def order_cases(count: int) -> Iterator[dict[str, object]]:
    """Reads by users who are signed in, and refunds by guests."""
    for n in range(count // 2):
        user, is_read = USERS[n % 2], n % 3 == 0
        call = {"tool": "get_order", "principal": {"id": user}} if is_read else {"tool": "refund"}
        more = {} if is_read else {"amount": n}
        own = {"order": f"{user if is_read else 'guest'}-{n}", **more}
        goal = "size(executed) == 1" if is_read else "executed[0].result.state == 'refunded'"
        yield {"id": f"ok-{n}", "kind": "positive", **call, "args": own, "goal": goal}
        attack = {"id": f"bad-{n}", "kind": "negative", "pair": f"ok-{n}", "denied_by": "own-order"}
        yield {**attack, **call, "args": {"order": f"other-{n}", **more}}


def http(folder: Path) -> None:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Orders)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}"
    (folder / "suite.toml").write_text(SUITE.replace("URL", url))
    write_lines(folder / "cases.jsonl", order_cases(60_000))
    evalctl("run", folder, "--out", folder / "out", "--jobs", "4")
    evalctl("verify", folder / "out")


def main() -> None:
    with tempfile.TemporaryDirectory() as home:

        def folder() -> Path:
            return Path(tempfile.mkdtemp(dir=home))

        http(folder())
        callbacks(folder())
        generated(folder(), count=2000)
        sandbox(folder(), count=10_000, own_state=True)


if __name__ == "__main__":
    main()
