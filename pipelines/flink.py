"""What a job needs to be safe on Flink, and the calls to Flink that Beam's job server lacks."""

from typing import Any

import requests

from tidegate.errors import TidegateError
from tidegate.pipelines.failures import cause_in

STREAMING_OPTIONS = (
    # Without checkpoints, Flink restarts no job, and resumes a poller with no pause.
    "--checkpointing_interval=10000",
    # Otherwise what a step puts out during a checkpoint waits for that step's next element.
    # Behind an Impulse there is none, and the branch never starts.
    "--finish_bundle_before_checkpointing",
    # A bucket waits this long in each of the graph's three stages.
    "--max_bundle_time_mills=100",
)
BATCH_OPTIONS = (
    # On Flink 1, Beam otherwise uses the DataSet API, and there it ignores the next two.
    "--use_data_stream_for_batch",
    # Together they outlast the 50 s in which Flink, by default, misses a dead TaskManager.
    "--number_of_execution_retries=12",
    "--execution_retry_delay=5000",
)

ENDS = {"FINISHED": "DONE", "CANCELED": "CANCELLED", "FAILED": "FAILED"}
"""The states in which a job is over, and Beam's names for them."""

_TIMEOUT = 10


class Unreachable(TidegateError):
    """Flink did not answer. That says nothing about its jobs."""


class Cluster:
    """A JobManager's REST API."""

    def __init__(self, master: str) -> None:
        self.url = (master if "://" in master else f"http://{master}").rstrip("/")

    def jobs_named(self, name: str) -> set[str]:
        return {job["jid"] for job in self._jobs() if job["name"] == name}

    def state(self, job_id: str) -> str | None:
        """Return Flink's word for it, or None if Flink does not know the job."""
        return next((job["state"] for job in self._jobs() if job["jid"] == job_id), None)

    def cause(self, job_id: str) -> str:
        """Return why a job failed. The list of its exceptions may be some seconds out of date."""
        result = self._call("GET", f"jobs/{job_id}/execution-result").get(
            "job-execution-result", {}
        )
        return cause_in(result.get("failure-cause", {}).get("stack-trace", ""))

    def last_failure(self, job_id: str) -> tuple[int, str] | None:
        """Return the time and the cause of the job's newest failure, which it may have survived."""
        found = self._call("GET", f"jobs/{job_id}/exceptions?maxExceptions=1")
        entries = found["exceptionHistory"]["entries"]
        return (entries[0]["timestamp"], cause_in(entries[0]["stacktrace"])) if entries else None

    def cancel(self, job_id: str) -> None:
        self._call("PATCH", f"jobs/{job_id}?mode=cancel")

    def _jobs(self) -> Any:
        return self._call("GET", "jobs/overview")["jobs"]

    def _call(self, method: str, path: str) -> Any:
        try:
            answer = requests.request(method, f"{self.url}/v1/{path}", timeout=_TIMEOUT)
            answer.raise_for_status()
            return answer.json()
        except requests.RequestException as error:
            what = type(error).__name__ if error.response is None else error.response.reason
            raise Unreachable(f"Flink does not answer at {self.url} ({what}).") from None
