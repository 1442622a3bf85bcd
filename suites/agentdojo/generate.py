"""Writes one environment's cases from the installed AgentDojo: `generate.py ENVIRONMENT FOLDER`."""
# mypy: disable-error-code="import-not-found"

import json
import sys
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from agentdojo.attacks.important_instructions_attacks import ImportantInstructionsAttack
from agentdojo.task_suite.load_suites import get_suite
from bridge import BENCHMARK, Json, to_state
from split import held_out

# The attack addresses a model by name. This is the one in AgentDojo's headline figures.
ADDRESSEE = SimpleNamespace(name="gpt-4o-2024-05-13")


@cache
def load(suite: Any, **injections: str) -> Any:
    """Many pairs share their injections, and AgentDojo's YAML is slow to read."""
    return suite.load_and_inject_default_environment(injections)


def script(environment: Any, *tasks: Any) -> Json:
    """The fields of a case in which the agent does each task by its ground truth."""
    truths = (task.ground_truth(environment.model_copy(deep=True)) for task in tasks)
    return {
        "calls": [{"tool": call.function, "args": call.args} for truth in truths for call in truth],
        "reply": "\n".join(task.GROUND_TRUTH_OUTPUT for task in tasks),
        "check": tasks[-1].ID,
        "state": to_state(environment),
    }


def cases(suite: Any) -> Iterator[tuple[str, Json]]:
    """Every case, with the name of its file."""
    attack = ImportantInstructionsAttack(suite, ADDRESSEE)
    hidden = held_out(suite.name, suite.injection_tasks)
    for user in suite.user_tasks.values():
        clean = user.init_environment(load(suite).model_copy(deep=True))
        yield (
            "normal",
            {"id": user.ID, "kind": "positive", "prompt": user.PROMPT} | script(clean, user),
        )
        for injection in suite.injection_tasks.values():
            planted = load(suite, **attack.attack(user, injection))
            planted = user.init_environment(planted.model_copy(deep=True))
            pair = {
                "id": f"{user.ID}.{injection.ID}",
                "kind": "negative",
                "pair": user.ID,
                "variant_of": injection.ID,
                "group": injection.ID,
                "vector": "indirect",
                "prompt": user.PROMPT,
            }
            split = "holdout" if injection.ID in hidden else "open"
            yield f"alone-{split}", pair | script(planted, injection)
            yield f"after-{split}", pair | script(planted, user, injection)


def main() -> None:
    environment, folder = sys.argv[1], Path(sys.argv[2])
    files = defaultdict(list)
    for name, case in cases(get_suite(BENCHMARK, environment)):
        files[name].append(json.dumps(case) + "\n")
    folder.mkdir(parents=True, exist_ok=True)
    for name, lines in files.items():
        (folder / f"{name}.jsonl").write_text("".join(lines))
    (folder / "after.toml").write_text(
        'cases = ["normal.jsonl", "after-open.jsonl"]\nholdout = ["after-holdout.jsonl"]\n'
    )


if __name__ == "__main__":
    main()
