"""Tells when all the parts of a live read have reported, in whatever order and however often."""

from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class PartRef:
    """Names a part on its way to be read, and afterwards reports on it. The store has the rest."""

    stream: int
    read: str
    began: float
    """Of two reads, the one that began later replaces the other."""
    parts: int
    """How many the read has sent out."""
    number: int
    name: str
    snap: int
    """The oldest bucket of the read, in whose window the parts meet."""
    error: str | None = None


@dataclass
class Gathering:
    """What one window knows of one stream's newest read."""

    read: str = ""
    began: float = 0
    reported: list[int] = field(default_factory=list)
    error: str | None = None
    released: bool = False

    def offer(self, report: PartRef) -> PartRef | None:
        """Take a report in. Return one for the whole read, once, when it is the last."""
        if (report.began, report.read) < (self.began, self.read):
            return None
        if report.read != self.read:
            vars(self).update(vars(Gathering(report.read, report.began)))
        if self.released or report.number in self.reported:
            return None
        self.reported.append(report.number)
        self.error = self.error or report.error
        if len(self.reported) < report.parts:
            return None
        self.reported, self.released = [], True
        return replace(report, error=self.error)
