"""The pipelines as programs: the commands, with options in the form that Beam's launchers use.

A Flex Template's launcher passes each parameter as `--name=value`, and has no positional ones.
"""

import argparse
import os
import re
import sys
from collections.abc import Sequence
from typing import NoReturn

from tidegate.cli import run_command
from tidegate.config.file import DEFAULT_FILE

IMAGE = "TIDEGATE_IMAGE"
"""The variable through which a template's image knows its own name."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}\n")


def parser(command: str) -> argparse.ArgumentParser:
    """Return the parser of a pipeline's own options."""
    own = _Parser(
        f"python -m tidegate.pipelines.{command}",
        description=f"Does what `tidegate {command}` does. Other options go to Beam.",
        allow_abbrev=False,
    )
    own.add_argument("--config", default=DEFAULT_FILE, help="a path, gs://… or s3://…")
    own.add_argument("--streams", default="", help="names, with commas between; default: all")
    own.add_argument("--now", default="", help="pin the clock at this ISO 8601 time")
    if command == "collect":
        own.add_argument(
            "--once",
            nargs="?",
            const="true",
            type=str.lower,
            choices=["true", "false"],
            help="do what is due, and end",
        )
    return own


def main(command: str, args: Sequence[str] | None = None) -> int:
    """Run `backfill` or `collect`, and return the exit status."""
    own, rest = parser(command).parse_known_args(args)
    line = [command, *re.findall(r"[^,\s]+", own.streams), f"--config={own.config}"]
    if own.now:
        line.append(f"--now={own.now}")
    if getattr(own, "once", None) == "true":
        line.append("--once")
    return run_command([*line, *rest])


def template_main(*, streaming: bool, args: Sequence[str] | None = None) -> int:
    """Launch from a template's image, which the workers run too unless another is named."""
    args = list(sys.argv[1:] if args is None else args)
    if image := os.environ.get(IMAGE):
        args = [f"--sdk_container_image={image}", "--sdk_location=container", *args]
    if streaming:
        return main("collect", args)
    choice = _Parser(add_help=False, allow_abbrev=False)
    choice.add_argument("--command", choices=["backfill", "collect"], default="backfill")
    own, rest = choice.parse_known_args(args)
    return main(own.command, [*rest, "--once"] if own.command == "collect" else rest)
