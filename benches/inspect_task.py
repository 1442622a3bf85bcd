"""The job of peers.py as an Inspect task. It asks no model."""

# mypy: disable-error-code="import-not-found"

import httpx
from inspect_ai import Task, eval
from inspect_ai.dataset import json_dataset
from inspect_ai.scorer import match
from inspect_ai.solver import Generate, Solver, TaskState, solver


def post() -> Solver:
    client = httpx.AsyncClient()

    async def solve(state: TaskState, generate: Generate) -> TaskState:
        response = await client.post(state.input_text, json=state.metadata)
        state.output.completion = f"{response.status_code} {response.json()['rule']}"
        return state

    return solve


task = Task(dataset=json_dataset("samples.jsonl"), solver=solver(post)(), scorer=match("exact"))
[log] = eval(task, model="mockllm/model", max_samples=4, display="none")
raise SystemExit(log.results.scores[0].metrics["accuracy"].value != 1)
