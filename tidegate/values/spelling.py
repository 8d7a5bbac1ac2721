"""Settles what values such as 01/02/2024 and 1,234 mean, from all the values that were read.

Rows are converted by the best guess so far, while the values that fit only one reading vote. At
the end the guess is confirmed, or the files are read again, or the user is asked.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from tidegate.errors import ConfigError, brief


@dataclass
class Ambiguity:
    """One question about one column."""

    column: str
    options: tuple[str, str]
    default: str | None = None
    advice: str = ""
    """A sentence that names the setting."""
    remembered: str | None = None
    settled: str | None = None
    """The verdict of an earlier pass over the same files."""
    votes: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)
    doubtful: str | None = None
    """A value that fits both options, with different meanings."""
    used: set[str] = field(default_factory=set)
    fields: tuple[set[int], set[int]] = field(default_factory=lambda: (set(), set()))
    """The first and the last numbers of dates with two-digit years."""
    dashes: bool = False
    """Whether such a date has dashes, as one that starts with its year usually does."""
    year_first: str | None = None
    """What to say if those dates may start with their year."""

    @property
    def objection(self) -> str | None:
        """Why even unanimous votes do not settle it: the last number varies like a day."""
        firsts, lasts = map(len, self.fields)
        return self.year_first if lasts and firsts < lasts + self.dashes else None

    def absorb(self, other: "Ambiguity") -> None:
        """Add the evidence of other values."""
        self.votes.update(other.votes)
        self.examples = other.examples | self.examples
        self.default = self.default and other.default
        if not self.doubtful:
            self.doubtful, self.advice = other.doubtful, other.advice or self.advice
        for mine, theirs in zip(self.fields, other.fields, strict=True):
            mine.update(theirs)
        self.dashes |= other.dashes
        self.year_first = self.year_first or other.year_first

    def vote(self, option: str, count: int, example: object) -> None:
        if count:
            self.votes[option] += count
            self.examples.setdefault(option, brief(example))

    def guess(self) -> str:
        option = self.settled or self.leader or self.default or self.options[0]
        self.used.add(option)
        return option

    @property
    def leader(self) -> str | None:
        backed = [option for option in self.options if self._weight(option)]
        return max(backed, key=self._weight, default=None)

    @property
    def contested(self) -> bool:
        return all(map(self._weight, self.options))

    def _weight(self, option: str) -> float:
        return self.votes[option] + 1.5 * (option == self.remembered)


class Spellings:
    """The choices of one pass over some files, by topic and column."""

    def __init__(self, remembered: Mapping[str, str], settled: Mapping[str, str]) -> None:
        self._remembered, self._settled = remembered, settled
        self.choices: dict[str, Ambiguity] = {}

    def absorb(self, choices: Mapping[str, Ambiguity]) -> None:
        """Add the evidence that a pass over other files left in its `choices`."""
        for key, other in choices.items():
            remembered = self._remembered.get(key)
            blank = Ambiguity(other.column, other.options, other.default, remembered=remembered)
            self.choices.setdefault(key, blank).absorb(other)

    def choice(self, topic: str, column: str, options: tuple[str, str]) -> Ambiguity:
        key = f"{topic}\n{column}"
        remembered, settled = self._remembered.get(key), self._settled.get(key)
        blank = Ambiguity(column, options, remembered=remembered, settled=settled)
        return self.choices.setdefault(key, blank)

    @property
    def contested(self) -> bool:
        return any(choice.contested for choice in self.choices.values())

    def doubt(self) -> ConfigError | None:
        """Return the question that more data might answer, if one is open."""
        for key, choice in self.choices.items():
            if choice.objection and not choice.remembered:
                return ConfigError(choice.objection)
            if choice.doubtful and self._verdict(key) is None:
                either = " or ".join(choice.options)
                return ConfigError(
                    f"{choice.doubtful} in {choice.column!r} may be {either}, and no other value "
                    f"tells which. {choice.advice}"
                )
        return None

    def verdicts(self) -> dict[str, str]:
        """Return each answer. Raises `ConfigError` if values disagree, and it matters."""
        for choice in self.choices.values():
            if choice.doubtful and choice.contested:
                one, other = (
                    f"{option} ({choice.examples.get(option, 'in earlier files')})"
                    for option in choice.options
                )
                raise ConfigError(
                    f"{choice.column!r} has values that are {one} and {other}, so "
                    f"{choice.doubtful} may be either. {choice.advice}"
                )
        return {key: verdict for key in self.choices if (verdict := self._verdict(key))}

    def lessons(self) -> dict[str, str]:
        """Return what to remember: the old answers, and the new ones that values voted for."""
        lessons = dict(self._remembered)
        for key, choice in self.choices.items():
            if choice.leader and not choice.contested and not choice.objection:
                lessons[key] = choice.leader
            elif choice.leader != choice.remembered:
                lessons.pop(key, None)
        return lessons

    def _verdict(self, key: str) -> str | None:
        choice, topic = self.choices[key], key.partition("\n")[0] + "\n"
        # A column that says nothing for itself is spelled like the others.
        others = {other.leader for k, other in self.choices.items() if k.startswith(topic)}
        agreed = others - {None}
        return choice.leader or (agreed.pop() if len(agreed) == 1 else None) or choice.default


def guessed_right(choices: Mapping[str, Ambiguity], verdicts: Mapping[str, str]) -> bool:
    """Whether a pass converted its values as the verdicts would have."""
    return all(choices[key].used <= {verdicts[key]} for key in choices.keys() & verdicts.keys())
