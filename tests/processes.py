"""Runs a script in a fresh interpreter."""

import os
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


def finish(process):
    """What the script printed. It must end well, and a hang counts as a failure."""
    try:
        printed, errors = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return printed.strip()


def run(script, **environment):
    return finish(start(script, **environment))


def workers():
    """The folders in which Linux describes phikit's threads in this process."""
    names = Path("/proc/self/task").glob("*/comm")
    return [name.parent for name in names if name.read_text() == "phikit\n"]
