"""Tidegate installed outside the checkout, cheaply and with no network."""

import fcntl
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

ROOT = Path(__file__).parents[2]
SOURCE_FOLDERS = {
    "tidegate": "tidegate",
    "pipelines": "tidegate/pipelines",
    "transforms": "tidegate/transforms",
}


def run(*command, cwd=None, env=None, status=0):
    env = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"} | (env or {})
    ran = subprocess.run(
        list(map(str, command)), cwd=cwd, env=env, text=True, capture_output=True, timeout=280
    )
    assert ran.returncode == status, f"{ran.stdout}\n{ran.stderr}"
    return ran


def copy_tree(target):
    """Copy what a build may see, so that it leaves no litter in the checkout."""
    for name in [*SOURCE_FOLDERS, "templates", "tests"]:
        shutil.copytree(ROOT / name, target / name, ignore=shutil.ignore_patterns("__pycache__"))
    for path in ROOT.iterdir():
        if path.is_file():
            shutil.copy(path, target)
    return target


class Install:
    """A virtual environment that holds Tidegate alone, and borrows the dependencies by path.

    A borrowed folder's own .pth files are not read, so the editable checkout stays out of reach.
    """

    def __init__(self, folder):
        self.folder, self.python = folder, folder / "bin" / "python"
        self.packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))

    @classmethod
    def of(cls, requirement, folder):
        venv.create(folder, symlinks=True)
        install = cls(folder)
        (install.packages / "borrowed.pth").write_text(sysconfig.get_path("purelib") + "\n")
        shutil.copy(Path(__file__).with_name("offline.py"), install.packages / "sitecustomize.py")
        offline = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
        install.run(
            "-m", "pip", "install", "--ignore-installed", "--no-compile", *offline, requirement
        )
        return install

    def run(self, *args, cwd=None, **options):
        return run(self.python, *args, cwd=cwd or self.folder, **options)


def shared(tmp_path_factory, name, make):
    """Return a folder that `make` fills once in a test run, whichever process asks first."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / name
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.with_suffix(".done").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            make(folder)
            folder.with_suffix(".done").touch()
    return folder


def built_wheel(tmp_path_factory):
    """Return the wheel. The tree that it was built from is beside it, as `tree`."""

    def make(folder):
        tree = copy_tree(folder / "tree")
        run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder, tree)

    return next(shared(tmp_path_factory, "wheel", make).glob("*.whl"))


def clean_install(tmp_path_factory):
    wheel = built_wheel(tmp_path_factory)
    return Install(shared(tmp_path_factory, "install", lambda folder: Install.of(wheel, folder)))


def git_install(tmp_path_factory):
    def make(folder):
        tree = copy_tree(folder / "repository")
        author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for step in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "All"]):
            run("git", *step, cwd=tree)
        Install.of(f"git+{tree.as_uri()}", folder / "venv")

    return Install(shared(tmp_path_factory, "git-install", make) / "venv")
