"""A change and its causes, as one line."""

from tidegate.causes import Change
from tidegate.rules.phrases import cause, number

ROUGH = "These figures weigh each series by its rows, so they are approximate."

_MOST_NAMED = 3


def line(metric: str, change: Change, *, has_segments: bool) -> str:
    if change.expected is None:
        return f"{metric} has no earlier value to be compared with."
    if change.value is None:
        return f"{metric} has no value, against a usual {number(change.expected)}."
    start = f"{metric} is {number(change.value)} against a usual {number(change.expected)}"
    if not change.causes:
        if not change.is_unusual:
            return f"{start}: no change beyond what like buckets show."
        return f"{start}, spread evenly." if has_segments else f"{start}."
    named = [cause(each.dimensions, each.share) for each in change.causes[:_MOST_NAMED]]
    if rest := change.causes[_MOST_NAMED:]:
        named.append(f"{len(rest)} more ({sum(each.share for each in rest):.0%})")
    return f"{start}. The change is in {'; '.join(named)}."


def does_not_add_up(metric: str) -> str:
    return (
        f"{metric} does not add up over segments, so it cannot be explained. Counts of rows, sums, "
        "means, and percentages and ratios of those can."
    )
