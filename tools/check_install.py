"""Installs phikit into clean environments with no extras, and uses it there as the README does.

For each interpreter: from a wheel with the oldest requirements that setup.cfg allows, and from the
git URL of this checkout's last commit with the newest.
"""

import argparse
import configparser
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

USE = """
import doctest, pathlib, re, sys
import llvmlite, numba, numpy, phikit as pk

assert pathlib.Path(pk.__file__).is_relative_to(sys.prefix), pk.__file__
print(sys.version.split()[0], *(f"{x.__name__} {x.__version__}" for x in (numpy, numba, llvmlite)))
failed, attempted = doctest.testfile(sys.argv[1], module_relative=False, encoding="utf-8")
assert attempted and not failed
needing_extras = [
    ("cuda", lambda: pk.to_device([1])),
    ("cuda", lambda: pk.zeros(1, device="cuda")),
    ("cupy", lambda: __import__("phikit.ops.library_cuda")),
    ("mpi", lambda: pk.Mesh(dp=1, comm="world")),
]
for extra, attempt in needing_extras:
    try:
        attempt()
    except pk.errors.PhikitError as error:
        assert f"pip install 'phikit[{extra}]'" in str(error), error
    else:
        sys.exit(f"it worked without the extra {extra}")
"""


def oldest_requirements() -> list[str]:
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg", "utf-8")
    return setup["options"]["install_requires"].replace(">=", "==").split()


def check(interpreter: str, source: str, folder: Path) -> None:
    python, url = folder / "bin" / "python", f"git+{ROOT.as_uri()}"
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment["PHIKIT_CACHE_DIR"] = str(folder / "kernels")

    def run(*arguments: object, **variables: str) -> None:
        command = [python, *map(str, arguments)]
        subprocess.run(command, check=True, cwd=folder, env=environment | variables)

    subprocess.run([interpreter, "-m", "venv", folder], check=True)
    if source == "wheel":
        run("-m", "pip", "wheel", "--quiet", "--no-deps", url)
        run("-m", "pip", "install", "--quiet", *folder.glob("*.whl"), *oldest_requirements())
    else:
        run("-m", "pip", "install", "--quiet", url)
    for processor in ({}, {"NUMBA_CPU_NAME": "generic"}):
        print(f"\nFrom a {source}", *processor.values(), flush=True)
        run("-c", USE, ROOT / "README.md", **processor)
        run("-m", "phikit", **processor)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("interpreters", nargs="*", default=[sys.executable])
    for interpreter in parser.parse_args().interpreters:
        for source in ("wheel", "git URL"):
            with tempfile.TemporaryDirectory() as folder:
                check(interpreter, source, Path(folder))


if __name__ == "__main__":
    main()
