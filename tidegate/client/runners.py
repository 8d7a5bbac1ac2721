"""Tells a local run from a submission, without importing Beam."""

from collections.abc import Sequence

from tidegate.client import startup

_LOCAL = {"direct", "fnapi", "switchingdirect"}


def runner_in(beam_args: Sequence[str]) -> str | None:
    """Return the runner that these Beam options name."""
    runner = None
    for arg, following in zip(beam_args, [*beam_args[1:], ""], strict=False):
        if arg == "--runner":
            runner = following
        elif arg.startswith("--runner="):
            runner = arg.removeprefix("--runner=")
    return runner


def is_local(beam_args: Sequence[str]) -> bool:
    runner = runner_in(beam_args)
    return runner is None or runner.rpartition(".")[2].lower().removesuffix("runner") in _LOCAL


def begin_local_run(beam_args: Sequence[str]) -> None:
    """Refuse the options that a local run cannot take."""
    startup.load_arrow()
    if beam_args:
        startup.load_beam()
        from tidegate.pipelines.local import check_options

        check_options(beam_args)
