"""Runs a script in a fresh interpreter."""

import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[1]
PRELUDE = "import numpy as np, phikit as pk, os, sys\n"


def start(script, **environment):
    return subprocess.Popen(
        [sys.executable, "-c", PRELUDE + textwrap.dedent(script)],
        env=os.environ | {name: str(value) for name, value in environment.items()},
        cwd=ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process, seconds=300):
    """What the script printed. It must end well, and a hang counts as a failure."""
    try:
        printed, errors = process.communicate(timeout=seconds)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return printed.strip()


def run(script, **environment):
    return finish(start(script, **environment))


def mpiexec(ranks, *arguments):
    """The finished job of `python *arguments` on so many ranks. A hang counts as a failure."""
    launcher = shutil.which("mpiexec", path=Path(sys.executable).parent) or "mpiexec"
    command = [launcher, "-n", str(ranks), sys.executable, *arguments]
    pipes = dict.fromkeys(["stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.DEVNULL, text=True, **pipes) as job:
        try:
            printed = job.communicate(timeout=300)
        finally:
            job.terminate()  # Unlike a kill, this lets the launcher end the ranks.
    return subprocess.CompletedProcess(command, job.returncode, *printed)


def workers():
    """The folders in which Linux describes phikit's threads in this process."""
    names = Path("/proc/self/task").glob("*/comm")
    return [name.parent for name in names if name.read_text() == "phikit\n"]
