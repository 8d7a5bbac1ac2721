"""The example's morning on Flink, which fires its timers strictly in order."""

import json

import apache_beam as beam
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.testing import test_stream
from apache_beam.transforms.window import TimestampedValue

from examples.own_pipeline import morning
from tidegate.transforms import CollectEvents

pytestmark = pytest.mark.timeout(900)


def test_the_example_gives_the_same_points_and_late_row_and_no_gap_after_its_end(flink, tmp_path):
    # Flink cannot decode a TestStream of dicts.
    stream = test_stream.TestStream(coder=beam.coders.BytesCoder())
    for step in morning()._events:
        if isinstance(step, test_stream.ElementEvent):
            values = step.timestamped_values
            stream.add_elements(
                [TimestampedValue(json.dumps(v.value).encode(), v.timestamp) for v in values]
            )
        else:
            stream.advance_watermark_to(step.new_watermark)

    def keep(value, name):
        with (tmp_path / name).open("a") as file:
            print(value, file=file)

    settings = {"delay": "15m", "backfill_policy": 1, "fill": "zero", "metrics": ["sum(amount)"]}
    flags = [*flink.args, "--streaming", "--parallelism=1", "--max_bundle_size=1"]
    # Flink's TestStream races with the timer that ends a bundle, and fails the job.
    flags.append("--max_bundle_time_mills=900000")
    with beam.Pipeline(options=PipelineOptions(flags)) as pipeline:
        events = pipeline | stream.advance_watermark_to_infinity().with_output_types(bytes)
        out = events | CollectEvents(interval="1h", **settings)
        out["points"] | "Keep points" >> beam.Map(lambda p: keep((p.start.hour, p.value), "points"))
        out["late"] | "Keep late" >> beam.Map(lambda late: keep(late.rows, "late"))

    assert (tmp_path / "points").read_text().splitlines() == [
        "(10, 25.0)",
        "(11, 0.0)",
        "(12, 40.0)",
    ]
    assert (tmp_path / "late").read_text() == "1\n"
