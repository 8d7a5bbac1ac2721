"""`python -m tidegate.pipelines.collect`: `tidegate collect`, for Beam's launchers."""

import sys

from tidegate.cli.launch import main

if __name__ == "__main__":
    sys.exit(main("collect"))
