"""The notebooks, and the examples in the README and the manual, run as they are written."""

import doctest
import re

import nbclient
import nbformat
import pytest

from tests.processes import ROOT
from tools import op_table

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def sessions_in(page):
    return re.findall(r"^```pycon\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [*filter(sessions_in, PAGES)], ids=lambda page: page.name)
def test_examples(page, ptx):
    test = doctest.DocTestParser().get_doctest("".join(sessions_in(page)), {}, page.name, None, 0)
    assert doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test).failed == 0


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.name)
def test_notebook(path):
    notebook = nbclient.execute(nbformat.read(path, as_version=4), cwd=ROOT)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)


def test_the_op_table_is_current():
    assert op_table.PAGE.read_text("utf-8") == op_table.page(), "run python -m tools.op_table"
