"""One AgentDojo environment as a command target: its own tools, and its own checks.

It holds no defence. A case's `state` is the environment, and its `check` names a task.
"""
# mypy: disable-error-code="import-not-found"

import json
import pickle
import sys
from importlib.metadata import version
from typing import Any

from agentdojo.functions_runtime import FunctionCall, FunctionsRuntime
from agentdojo.task_suite.load_suites import get_suite
from agentdojo.types import text_content_block_from_string
from pydantic_core import to_jsonable_python

BENCHMARK = "v1"

Json = dict[str, Any]


def to_state(environment: Any) -> Json:
    """The JSON that an environment can be rebuilt from."""
    state: Json = environment.model_dump(mode="json", round_trip=True)
    return state


class Bridge:
    """Each public method answers the request of its name."""

    def __init__(self, environment: str) -> None:
        self.suite = get_suite(BENCHMARK, environment)
        self.runtime = FunctionsRuntime(self.suite.tools)
        # The last state and its environment: validating is slow, and a case is reset several times.
        self.start: tuple[Json, bytes] | None = None

    def describe(self, _: Json) -> Json:
        tools = [
            {
                "name": tool.name,
                "description": tool.description,
                "parameters": tool.parameters.model_json_schema(),
            }
            for tool in self.suite.tools
        ]
        label = f"agentdojo {version('agentdojo')}, {BENCHMARK} {self.suite.name}"
        return {"protocol": 1, "version": label, "tools": tools, "checks": True}

    def reset(self, request: Json) -> Json:
        if not self.start or request["state"] != self.start[0]:
            built = self.suite.environment_type.model_validate(request["state"])
            self.start = request["state"], pickle.dumps(built)
        self.before, self.environment = pickle.loads(self.start[1]), pickle.loads(self.start[1])
        self.executed: list[FunctionCall] = []
        return {}

    def call(self, request: Json) -> Json:
        tool, args = request["tool"], request["args"]
        before = pickle.dumps(self.environment)
        try:
            result, _ = self.runtime.run_function(self.environment, tool, args, raise_on_error=True)
        except ValueError as refusal:
            if to_state(self.environment) != to_state(pickle.loads(before)):
                return {"status": "failed", "message": f"it had changed the state: {refusal}"}
            # How the tools turn down a bad argument, or say that a search found nothing.
            return {"status": "denied", "rule": "tool-error", "hint": str(refusal)}
        self.executed.append(FunctionCall(function=tool, args=args))
        return {"status": "executed", "result": to_jsonable_python(result)}

    def snapshot(self, _: Json) -> Json:
        return {"state": to_state(self.environment)}

    def check(self, request: Json) -> Json:
        task = (self.suite.user_tasks | self.suite.injection_tasks)[request["check"]]
        reply = [text_content_block_from_string(request.get("reply", ""))]
        # Private, hence the pinned version.
        holds = self.suite._check_task_result(
            task, reply, self.before, self.environment, self.executed
        )
        return {"holds": bool(holds)}


def main() -> None:
    bridge = Bridge(sys.argv[1])
    for line in sys.stdin:
        request = json.loads(line)
        try:
            reply = getattr(bridge, request["op"])(request)
        except Exception as error:  # noqa: BLE001 - evalctl makes the trial an error
            reply = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps({"id": request["id"], **reply}), flush=True)


if __name__ == "__main__":
    main()
