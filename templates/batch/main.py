"""The batch template's entry point: pending history jobs, or one pass of collection."""

import sys

from tidegate.cli.launch import template_main

if __name__ == "__main__":
    sys.exit(template_main(streaming=False))
