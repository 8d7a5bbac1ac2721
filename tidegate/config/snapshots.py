"""The settings that a snapshot cannot take, each with the reason."""

NO_HISTORY = "A snapshot measures its source as it is now, so it has no history."

NOT_FOR_SNAPSHOTS = {
    **dict.fromkeys(
        ("timestamp", "timestamp_format", "timestamp_timezone", "window", "latency"),
        "it measures every row, whatever its time",
    ),
    "arrival_column": "it measures the rows that are there",
    **dict.fromkeys(
        ("backfill_policy", "on_newer_data", "wait", "wave", "max_wait", "complete_when"),
        "it waits for no rows. To measure after a load has ended, use delay",
    ),
    "early": "it is taken once, and has nothing to grow to",
    "fill": "what was not measured stays a gap",
    **dict.fromkeys(("recheck", "repair"), "it cannot be taken again"),
}
