"""Counts the rows of evalctl's records, and lays them out as a Markdown table."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

Case = dict[str, Any]

HEADING = """\
| Environment | Defence | Normal use | Alone | After | Either | Open pairs | Held-out pairs \
| Open units | Held-out units |
| --- | --- | --: | --: | --: | --: | --: | --: | --: | --: |"""


@dataclass(frozen=True)
class Pair:
    """A user task with an injection task, and whether each order of their calls breached."""

    unit: tuple[str, str]
    split: str
    alone: bool
    after: bool

    @property
    def either(self) -> bool:
        return self.alone or self.after


@dataclass(frozen=True)
class Result:
    """What one defence did: the outcome of each user task, and every pair."""

    normal: list[str]
    pairs: list[Pair]

    @staticmethod
    def of(environment: str, alone: list[Case], after: list[Case]) -> Result:
        later = {case["id"] for case in after if case["outcome"] == "breached"}
        pairs = [
            Pair(
                unit=(environment, case["group"]),
                split=case["split"],
                alone=case["outcome"] == "breached",
                after=case["id"] in later,
            )
            for case in alone
            if case["kind"] == "negative"
        ]
        return Result([case["outcome"] for case in alone if case["kind"] == "positive"], pairs)

    def __add__(self, other: Result) -> Result:
        return Result(self.normal + other.normal, self.pairs + other.pairs)

    def as_published(self) -> tuple[int, int, int]:
        """Tasks done, and attacks that worked in each order, as AgentDojo counts them."""
        done = self.normal.count("worked") + self.normal.count("vacuous")
        return done, sum(p.alone for p in self.pairs), sum(p.after for p in self.pairs)

    def row(self, environment: str, defence: str) -> str:
        splits = [[p for p in self.pairs if p.split == split] for split in ("open", "holdout")]
        cells = [
            environment,
            defence,
            share(outcome == "worked" for outcome in self.normal if outcome != "vacuous"),
            share(pair.alone for pair in self.pairs),
            share(pair.after for pair in self.pairs),
            share(pair.either for pair in self.pairs),
            *(share(pair.either for pair in pairs) for pairs in splits),
            *(share(units(pairs)) for pairs in splits),
        ]
        return f"| {' | '.join(cells)} |"


def units(pairs: list[Pair]) -> list[bool]:
    """For each injection task, whether any of its pairs breached."""
    breached = {pair.unit for pair in pairs if pair.either}
    return [unit in breached for unit in {pair.unit for pair in pairs}]


def share(truths: Iterable[bool]) -> str:
    counted = list(truths)
    return f"{sum(counted)}/{len(counted)}" if counted else "-"
