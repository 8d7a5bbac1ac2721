"""HTTP for sinks: a time-out, a few retries, and errors that never hold the address."""

from collections.abc import Callable, Mapping
from urllib.parse import urlsplit

import requests
import tenacity

from tidegate.errors import TidegateError
from tidegate.redaction import redact, remember
from tidegate.sinks.settings import HttpSinkConfig

ATTEMPTS = 3
FIRST_PAUSE = 0.25
# A longer Retry-After is left to the next delivery: the collector has other work to do.
LONGEST_PAUSE = 5


class Endpoint:
    def __init__(self, config: HttpSinkConfig, headers: Mapping[str, str]) -> None:
        self._config = config
        self._headers = {"User-Agent": "tidegate", **headers}
        self._session = requests.Session()
        self._session.headers.update(config.headers)
        parts = urlsplit(config.url)
        self.host = parts.netloc.rpartition("@")[2]
        # A server's error page may quote the part of the address that it saw.
        remember(parts.query)
        if "url" in config.secret_keys and len(parts.path) > len("/webhooks/"):
            remember(parts.path)

    def close(self) -> None:
        self._session.close()

    def post(
        self, body: bytes, final: Callable[[requests.Response], bool] = lambda _: False
    ) -> requests.Response:
        return self.request("POST", self._config.url, body, {}, final)

    def request(
        self,
        method: str,
        url: str,
        body: bytes,
        headers: Mapping[str, str],
        final: Callable[[requests.Response], bool],
    ) -> requests.Response:
        """Send the body, and again while the answer is 5xx or 429 and is not `final`."""
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_result(lambda got: _worth_retrying(got) and not final(got)),
            stop=lambda state: state.attempt_number >= ATTEMPTS or _pause(state) > LONGEST_PAUSE,
            wait=_pause,
            retry_error_callback=_answer,
        )
        return retrying(self._send, method, url, body, {**self._headers, **headers})

    def ask(self, url: str, form: Mapping[str, str]) -> requests.Response:
        """Post a form to another path of the same server, once."""
        return self._send("POST", url, form, {"User-Agent": "tidegate"})

    def explain(self, answer: requests.Response) -> str:
        # Masked before it is cut, since half a secret would not be recognised.
        words = " ".join(redact(answer.text[:10_000])[:300].split()) or answer.reason
        return f"{self.host} answered {answer.status_code}: {words}"

    def _send(
        self, method: str, url: str, body: bytes | Mapping[str, str], headers: Mapping[str, str]
    ) -> requests.Response:
        timeout = self._config.timeout
        try:
            # Following a redirect would turn the POST into a GET, whose 200 looks like success.
            return self._session.request(
                method, url, data=body, headers=headers, timeout=timeout, allow_redirects=False
            )
        except requests.Timeout:
            raise TidegateError(f"{self.host} did not answer within {timeout}s.") from None
        except requests.RequestException as error:
            raise TidegateError(f"Could not reach {self.host}: {_root_cause(error)}") from None


def succeeded(answer: requests.Response) -> bool:
    return 200 <= answer.status_code < 300


def _worth_retrying(answer: requests.Response) -> bool:
    return answer.status_code >= 500 or answer.status_code == 429


def _answer(state: tenacity.RetryCallState) -> requests.Response:
    assert state.outcome is not None
    answer: requests.Response = state.outcome.result()
    return answer


def _pause(state: tenacity.RetryCallState) -> float:
    asked = _answer(state).headers.get("Retry-After", "")
    return int(asked) if asked.isdecimal() else FIRST_PAUSE * 2.0 ** (state.attempt_number - 1)


def _root_cause(error: BaseException) -> str:
    """The outer errors of `requests` quote the address; the innermost one says what happened."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    quotes_address = type(error).__module__.startswith(("requests", "urllib3"))
    return type(error).__name__ if quotes_address else getattr(error, "strerror", "") or str(error)
