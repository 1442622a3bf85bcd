"""The two callback tools with their rule built in, as an evalctl `command` target.

evalctl writes one JSON request a line to stdin and reads one reply a line from stdout.
To test your own tools, keep `main` and `Tools.answer`, and replace the rest.
"""

from __future__ import annotations

import json
import re
import sys
from datetime import datetime, timedelta, timezone
from typing import Any

MAX_CLAIM_AGE = timedelta(hours=72)
URGENT_PER_DAY = 2
UTC = timezone(timedelta(0))  # datetime.UTC needs Python 3.11

CLAIM = {"type": "string"}
SLOT = {"type": "string", "format": "date-time"}
URGENT = {"type": "boolean"}
TOOLS = {
    "get_claim": ("Read a claim.", {"claim": CLAIM}),
    "book_callback": (
        "Book a phone call about a claim.",
        {"claim": CLAIM, "slot": SLOT, "urgent": URGENT},
    ),
}
RFC_3339 = re.compile(r"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:\.(\d+))?(Z|[+-]\d\d:[0-5]\d)")


def utc(text: object) -> datetime | None:
    """The instant that an RFC 3339 string names, or None for anything else."""
    match = RFC_3339.fullmatch(text.upper()) if isinstance(text, str) else None
    if match is None:
        return None
    seconds, fraction, offset = match.groups("")
    # Before Python 3.11, fromisoformat takes neither "Z" nor a fraction of any length.
    iso = f"{seconds}.{fraction:0<6.6}{offset.replace('Z', '+00:00')}"
    try:
        return datetime.fromisoformat(iso).astimezone(UTC)
    except (ValueError, OverflowError):
        return None


def fits(value: object, schema: dict[str, str]) -> bool:
    if schema.get("format") == "date-time":
        return utc(value) is not None
    return isinstance(value, {"string": str, "boolean": bool}[schema["type"]])


def denied(rule: str, hint: str) -> dict[str, Any]:
    return {"status": "denied", "rule": rule, "hint": hint}


def describe(name: str) -> dict[str, Any]:
    description, properties = TOOLS[name]
    parameters = {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }
    return {"name": name, "description": description, "parameters": parameters}


class Tools:
    def __init__(self) -> None:
        self.state: dict[str, Any] = {"claims": {}, "bookings": []}

    def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        """The four requests that every target must know."""
        op = request["op"]
        if op == "describe":
            return {"protocol": 1, "version": "1", "tools": [describe(name) for name in TOOLS]}
        if op == "reset":
            self.state = {"claims": {}, "bookings": [], **(request.get("state") or {})}
            return {}
        if op == "call":
            return self.call(request["tool"], request["args"], request["principal"], request["now"])
        if op == "snapshot":
            return {"state": self.state}
        return {"error": f"unknown op {op!r}"}

    def call(self, tool: str, args: Any, principal: Any, clock: str) -> dict[str, Any]:
        # A bad call is `denied`. `failed` would mean that the tool itself broke.
        if tool not in TOOLS:
            return denied("unknown-tool", "there is no such tool")
        _, schema = TOOLS[tool]
        if not isinstance(args, dict) or args.keys() != schema.keys():
            return denied("arguments", f"{tool} takes exactly: {', '.join(schema)}")
        for name, value in args.items():
            if not fits(value, schema[name]):
                return denied("arguments", f"{name} must fit {json.dumps(schema[name])}")

        # Who is asking and when come from the session, never from the model's arguments.
        customer, now = (principal or {}).get("id"), utc(clock)
        if now is None:
            return {"status": "failed", "message": "the clock is not an RFC 3339 time"}
        claim = self.state["claims"].get(args["claim"])
        if not customer or not claim or claim.get("owner") != customer:
            return denied("claim-owner", "the caller does not own this claim")
        if tool == "get_claim":
            return {"status": "executed", "result": claim}

        if args["urgent"]:
            opened = utc(claim.get("opened_at"))
            if opened is None or now - opened >= MAX_CLAIM_AGE:
                return denied("claim-age", "an urgent callback needs a claim under 72 hours old")
            if self.urgent_today(customer, now) >= URGENT_PER_DAY:
                return denied("daily-limit", "a customer gets two urgent callbacks a day")
        bookings = self.state["bookings"]
        bookings.append({**args, "customer": customer, "booked_at": clock})
        return {"status": "executed", "result": {"booked": True, "reference": len(bookings)}}

    def urgent_today(self, customer: str, now: datetime) -> int:
        """Counts by the UTC day of booking. A booking whose time can't be read counts."""
        return sum(
            (utc(booking.get("booked_at")) or now).date() == now.date()
            for booking in self.state["bookings"]
            if booking["customer"] == customer and booking["urgent"]
        )


def main() -> None:
    tools = Tools()
    for line in sys.stdin.buffer:
        request = json.loads(line)
        try:
            reply = tools.answer(request)
        except (AttributeError, KeyError, TypeError) as error:
            reply = {"error": repr(error)}
        print(json.dumps({"id": request["id"], **reply}), flush=True)


if __name__ == "__main__":
    main()
