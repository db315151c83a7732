"""What the chain chose and learned during a run."""

from collections import Counter
from dataclasses import dataclass


@dataclass(frozen=True)
class ChoiceStatistics:
    """The totals of one member of the chain's pool.

    Attributes
    ----------
    search
        "complete", or "local" for large neighbourhood search.
    kind, name
        Such as "ordering" and "dom/blame".
    uses, successes
        How often it was selected, and how often the reward was then positive.
    work
        The total work of those uses.
    """

    search: str
    kind: str
    name: str
    uses: int
    successes: int
    work: int


@dataclass(frozen=True)
class ChainStatistics:
    """What the chain chose and learned. ``str`` formats it as a table.

    Attributes
    ----------
    choices
        A `ChoiceStatistics` for each member of the pool, which ``pandas.DataFrame`` accepts.
    transitions
        The final transition probabilities, by search, previous choice and next choice.
    """

    choices: tuple[ChoiceStatistics, ...]
    transitions: dict[str, dict[str, dict[str, float]]]

    def __str__(self) -> str:
        total_work: Counter[tuple[str, str]] = Counter()
        for choice in self.choices:
            total_work[choice.search, choice.kind] += choice.work
        lines = [f"{'search':9}{'kind':14}{'name':20}{'uses':>7}{'successes':>10}{'work':>6}"]
        for choice in self.choices:
            fraction = choice.work / max(total_work[choice.search, choice.kind], 1)
            lines.append(
                f"{choice.search:9}{choice.kind:14}{choice.name:20}"
                f"{choice.uses:7}{choice.successes:10}{fraction:6.0%}"
            )
        return "\n".join(lines)
