"""`python -m tidegate.pipelines.backfill`: `tidegate backfill`, for Beam's launchers."""

import sys

from tidegate.cli.launch import main

if __name__ == "__main__":
    sys.exit(main("backfill"))
