"""The streaming template's entry point: live collection, until the job is drained."""

import sys

from tidegate.cli.launch import template_main

if __name__ == "__main__":
    sys.exit(template_main(streaming=True))
