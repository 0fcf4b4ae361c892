"""The notebooks, and the examples in the README and the manual, run as they are written."""

import doctest
import importlib
import re

import matplotlib
import nbclient
import nbformat
import pytest

from tests.processes import ROOT, mpiexec
from tools import op_table

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def sessions_in(page):
    return re.findall(r"^```pycon\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [*filter(sessions_in, PAGES)], ids=lambda page: page.name)
def test_examples(page, ptx):
    test = doctest.DocTestParser().get_doctest("".join(sessions_in(page)), {}, page.name, None, 0)
    assert doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test).failed == 0


@pytest.mark.parametrize(
    "path",
    [path for path in sorted(ROOT.glob("phikit/**/*.py")) if b">>>" in path.read_bytes()],
    ids=lambda path: path.stem,
)
def test_docstrings(path):
    name = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    failed, attempted = doctest.testmod(importlib.import_module(name))
    assert (failed, attempted) == (0, path.read_text("utf-8").count(">>> "))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE)
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        linked = page.parent / file if file else page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


notebooks = pytest.mark.parametrize(
    "path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.name
)


@notebooks
def test_notebook(path):
    notebook = nbclient.execute(nbformat.read(path, as_version=4), cwd=path.parent)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)


@notebooks
@pytest.mark.exhaustive
@pytest.mark.filterwarnings("ignore:.*non-interactive")
def test_notebook_with_the_executor_as_its_gpu(path, ptx, imitated_cupy, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.syspath_prepend(path.parent)
    names = {"__name__": "__main__"}
    for cell in nbformat.read(path, as_version=4).cells:
        if cell.cell_type == "code":
            exec(cell.source, names)
    assert ptx.driver.launches


def test_the_mpi_program():
    [program] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/mpi.md").read_text("utf-8"), re.S)
    job = mpiexec(4, "-c", program)
    assert (job.returncode, job.stdout.count("0.5")) == (0, 4), job.stderr


def test_the_op_table_is_current():
    assert op_table.PAGE.read_text("utf-8") == op_table.page(), "run python -m tools.op_table"
