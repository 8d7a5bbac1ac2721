import pytest

from tidegate.clock import parse_instant, utc
from tidegate.console.spelling import (
    abridged,
    between,
    digits_apart,
    number,
    prose,
    without_folders,
)
from tidegate.rules.grid import Grid
from tidegate.rules.phrases import anomaly, when

NUMBERS = {
    -0.0: "0",
    0.0000734: "0.0000734",
    1.08149: "1.081",
    999.96: "1,000",
    -1234567.8: "-1,234,568",
    1e-30: "1e-30",
}
FOLDERS = {
    "No file matches /srv/my shop/in/*.csv.": "No file matches in/*.csv.",
    "'/mnt/a/b.csv' or file:///mnt/c/d.csv": "'b.csv' or d.csv",
    "There is no folder /mnt/a/ yet": "There is no folder a/ yet",
    'no match for "/mnt/a/*.csv"': 'no match for "*.csv"',
    "s3://b/srv/my shop/x and 31/10/2025": "s3://b/srv/my shop/x and 31/10/2025",
}


@pytest.mark.parametrize(("value", "text"), NUMBERS.items())
def test_numbers(value, text):
    assert number(value) == text


def test_a_value_just_outside_its_band_is_told_from_it():
    values = 1_000_000.004, 999_000, 1_000_000.001
    spelt = [number(value, digits_apart(*values, None)) for value in values]
    assert spelt == ["1,000,000.004", "999,000", "1,000,000.001"]


def test_a_range_of_whole_days_names_its_last_day():
    spring, zone = 1_710_046_800, "America/New_York"
    assert between(spring, spring + 23 * 3600, zone) == "2024-03-10"
    assert between(spring, spring + 47 * 3600, zone) == "2024-03-10 to 2024-03-11"
    assert between(spring, spring + 3600, zone) == "2024-03-10 00:00 to 01:00"


def test_a_repeated_midnight_is_no_whole_day():
    midnight = 1_730_606_400
    spelt = between(midnight, midnight + 3600, "America/Havana")
    assert spelt == "2024-11-03 00:00 UTC-04:00 to 00:00 UTC-05:00"


def test_a_message_has_local_times_except_in_commands_and_in_the_users_text():
    at = "2024-03-01T00:00:00Z"
    assert prose(f"<b> at {at}, not '{at}': `x --since {at} <i>`", "Asia/Kolkata") == (
        f"&lt;b&gt; at 2024-03-01 05:30, not &#39;{at}&#39;: <code>x --since {at} &lt;i&gt;</code>"
    )
    for text in ("2024-13-01T00:00Z", "it`s known"):
        assert prose(text, "UTC") == text
    assert prose("Run `tidegate…", "UTC") == "Run <code>tidegate…</code>"


def test_values_from_the_data_are_left_as_they_are():
    values = '"/api/v1/orders"', '"it`s \\" 2024-03-01T00:00Z /a/b"'
    new = "a has had '/api/v1/orders', NULL, 'it`s' since 2024-03-01."
    for text in (f"n where a={values[0]}, b={values[1]} was 1", new):
        assert prose(text, "Asia/Kolkata").unescape() == without_folders(text, "/srv") == text


def test_a_summary_has_the_digits_that_tell_a_value_from_its_bound():
    figures = {"value": 40.712804, "expected": 40.71277, "lower": 40.71275, "upper": 40.71279}
    point = {"metric": "mean(lat)", "dimensions": "{}", "start": utc(0), **figures}
    assert anomaly(Grid.of(86400, "UTC"), point) == (
        "mean(lat) was 40.7128 for 1970-01-01, above 40.71279 (expected 40.71277)."
    )


def test_a_summary_tells_the_two_readings_of_a_repeated_hour_apart():
    grid, first = Grid.of(3600, "America/New_York"), parse_instant("2025-11-02T05:00Z")
    assert [when(grid, first + n * 3600) for n in range(3)] == [
        f"2025-11-02 {clock} America/New_York"
        for clock in ("01:00 UTC-04:00", "01:00 UTC-05:00", "02:00")
    ]


@pytest.mark.parametrize(("message", "shared"), FOLDERS.items())
def test_folders_are_left_out(message, shared):
    assert without_folders(message, "/srv/my shop") == shared


def test_long_labels_stay_apart_wherever_they_differ():
    labels = [f"{'x' * 100}{a}{'y' * 100}{b}{'z' * 100}" for a in "ab" for b in "cd"]
    short = {abridged(label, labels) for label in labels}
    assert len(short) == 4 and max(map(len, short)) < 120
