"""The shop of the recipes. It has about 100 orders a day, and its history ends with February."""

import random
from datetime import UTC, date, datetime, timedelta

FIRST_DAY = date(2025, 12, 1)
FIRST_RUN = "2026-03-01T01:15Z"


def orders(day, count=None):
    """Return a day's rows of `created_at`, `email` and `amount`."""
    chance = random.Random(day.toordinal())
    midnight = datetime(day.year, day.month, day.day, tzinfo=UTC)
    return [
        (midnight + timedelta(minutes=10 * n), f"buyer{n}@shop.test", 10 + n % 40)
        for n in range(chance.randint(96, 104) if count is None else count)
    ]


def history():
    return [row for n in range(90) for row in orders(FIRST_DAY + timedelta(n))]


def march(day, count=None):
    return orders(date(2026, 3, day), count)


def after_march(day):
    """The time of the nightly run that reads that day."""
    return f"2026-03-{day + 1:02}T01:15Z"


def export(folder, rows):
    """Add the rows to `orders.csv`."""
    with (folder / "orders.csv").open("a") as file:
        if not file.tell():
            file.write("created_at,email,amount\n")
        file.writelines(f"{at.isoformat()},{email},{amount}\n" for at, email, amount in rows)
