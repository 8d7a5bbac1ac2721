"""Follows a page of docs/recipes, block by block, as its reader would.

A block whose first line is `# FILE` or `# Add to FILE` goes into that file. An `sh` block is run.
So is each `$` line of a `console` block, which must print what follows it; `…` matches any text.
"""

import contextlib
import os
import re
import subprocess
from pathlib import Path

RECIPES = Path(__file__).parents[2] / "docs" / "recipes"


class Reader:
    def __init__(self, text, folder, programs, variables):
        self.folder, self.programs, self.now = folder, programs, None
        self.blocks = re.findall(r"^```(\w+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
        self.mistakes = []
        path = os.pathsep.join([str(folder / ".venv/bin"), os.environ["PATH"]])
        # The install is not compiled, and each command would otherwise compile it anew.
        cached = {"PYTHONDONTWRITEBYTECODE": ""}
        self._variables = {"PATH": path, "PYTHONPATH": "", **cached, **variables}
        self.provide("tidegate", f'exec "{programs}/tidegate" "$@" ${{NOW:+--now "$NOW"}}')

    def provide(self, command, script):
        self._write(f".venv/bin/{command}", f"#!/bin/sh\n{script}\n").chmod(0o755)

    def take(self, language):
        """Return the page's next block."""
        found, block = self.blocks.pop(0)
        assert found == language, block
        return block

    def follow(self, *languages):
        """Do what the next blocks say."""
        for language in languages:
            block = self.take(language)
            if language == "sh":
                self.run(block)
            elif language == "console":
                for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", block, re.MULTILINE):
                    self._compare(shown, self.run(command))
            else:
                adding, name = re.match(r"# (Add to )?(\S+)\n", block).groups()
                self._write(name, ((self.folder / name).read_text() if adding else "") + block)

    def shows(self, output):
        """The next block is this output."""
        self._compare(self.take("text"), output)

    def run(self, script, status=0):
        """Return all that a terminal would show."""
        ran = subprocess.run(
            ["bash", "-e", "-c", script],
            cwd=self.folder,
            env={**os.environ, **self._variables, "NOW": self.now or ""},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert ran.returncode == status, f"{script}\n{ran.stdout}"
        return ran.stdout

    def _write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def _compare(self, shown, output):
        pattern = ".*".join(map(re.escape, " ".join(shown.split()).split("…")))
        if not re.fullmatch(pattern, " ".join(output.split())):
            self.mistakes.append(f"The page shows:\n{shown}The output is:\n{output}")


@contextlib.contextmanager
def following(page, folder, programs, addresses=None, **variables):
    """Yield a reader who uses the `tidegate` in `programs`, and who must reach the page's end."""
    text = (RECIPES / f"{page}.md").read_text()
    for address, stand_in in (addresses or {}).items():
        assert address in text, address
        text = text.replace(address, str(stand_in))
    reader = Reader(text, folder, programs, variables)
    for _, block in reader.blocks:
        assert not re.search(r"example\.com|https?://(?!127\.0\.0\.1:)", block), block
    try:
        yield reader
    finally:
        print(*reader.mistakes, sep="\n")
    assert not reader.mistakes, "The page shows other output: see the captured output."
    assert not reader.blocks, "The test did not reach the page's end."
