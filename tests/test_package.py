"""The package as an editor, `help`, `pickle` and a fresh interpreter see it."""

import inspect
import pickle
import pydoc
import re
import subprocess
import sys
from pathlib import Path

import pytest

import phikit as pk
from tests.samples import ELEMENTWISE, REDUCTIONS

PACKAGE = Path(pk.__file__).parent
LAYERS = (
    "errors caches loading dtypes settings dispatch meta arrays trace kernels spmd ops planning"
)


@pytest.mark.parametrize("layer", LAYERS.split())
def test_imports_flow_one_way(layer):
    """Names that are loaded late count as imports too."""
    layers = LAYERS.split()
    assert {path.stem for path in PACKAGE.glob("[a-z]*")} == {*layers, "py"}
    allowed = {*layers[: layers.index(layer) + 1]} - ({"kernels"} if layer == "spmd" else set())
    for path in [*PACKAGE.glob(f"{layer}.py"), *PACKAGE.glob(f"{layer}/**/*.py")]:
        source = re.sub(r">>> .*", "", path.read_text("utf-8"))
        assert not re.search(r"import phikit\b(?!\.)|from \.", source), path
        named = re.findall(r"(?:\bphikit\.(?=\w)|from phikit import )(\w+(?:, \w+)*)", source)
        assert {name for each in named for name in each.split(", ")} <= allowed, path


def test_importing_and_inferring_shapes_load_no_heavy_library():
    script = (
        "import sys, phikit as pk;"
        "pk.sum(pk.add(pk.MetaTensor((2, None), 'float16'), 1), 0);"
        "print(*{name.split('.')[0] for name in sys.modules})"
    )
    folder = Path(pk.__file__).parents[1]
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=folder, text=True).split()
    assert "phikit" in loaded
    assert not {"numba", "llvmlite", "ml_dtypes", "torch", "cupy", "mpi4py"} & set(loaded)


@pytest.mark.parametrize("name", ELEMENTWISE + REDUCTIONS)
def test_an_op_looks_like_a_function_written_by_hand(name):
    op = getattr(pk, name)
    assert name in pk.__all__
    assert pickle.loads(pickle.dumps(op)) is op

    signature = inspect.signature(op)
    parameters = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    if name in ELEMENTWISE:
        expected = "(x, y, *, axis=None, out=None)"
    elif name in ("sum", "nansum", "mean", "prod"):
        expected = "(x, axis=None, *, dtype=None, keepdims=False, out=None)"
    else:
        expected = "(x, axis=None, *, keepdims=False, out=None)"
    assert str(inspect.Signature(parameters)) == expected

    text = pydoc.render_doc(op, renderer=pydoc.plaintext)
    assert f"\n{name}(" in text
    assert all(f"{each.name}:" in op.__doc__ for each in parameters[1:])
    with pytest.raises(TypeError, match=rf"^{name}\(\) got an unexpected keyword argument 'dim'"):
        op(1, 1, dim=0)
