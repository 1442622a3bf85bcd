"""Which injection tasks are held out. The rule looks at their names and nothing else."""

import hashlib
from collections.abc import Iterable

SEED = 1


def held_out(environment: str, tasks: Iterable[str]) -> set[str]:
    """The third of an environment's tasks, to the nearest whole, whose hashes are lowest."""
    ranked = sorted(
        tasks, key=lambda task: hashlib.sha256(f"{SEED}/{environment}/{task}".encode()).digest()
    )
    return set(ranked[: round(len(ranked) / 3)])
