"""The example model, on small random weights, against `transformers`."""

import numpy as np
import pytest
import torch
import transformers

import phikit as pk
from examples import distilgpt2
from tests.processes import PRELUDE, mpiexec

LAYERS, IDS = 2, np.random.default_rng(0).integers(53, size=(3, 5))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpt2")
    sizes = {"vocab_size": 53, "n_embd": 16, "n_head": 4, "n_layer": LAYERS, "n_positions": 8}
    torch.manual_seed(0)
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes))
    for weight in model.parameters():  # Or else the biases would be zeros.
        torch.nn.init.normal_(weight, std=0.5)
    model.save_pretrained(folder)
    np.savez(folder / "answer", ids=IDS, logits=distilgpt2.logits_of_transformers(folder, IDS))
    return folder


SCRIPT = """
from pathlib import Path
from examples import distilgpt2
answer, mesh = np.load(Path(folder, "answer.npz")), pk.Mesh(dp=2, mp=2, comm=comm)
with pk.spmd.strict():
    ids = pk.shard(answer["ids"], mesh, ("dp", None))
    logits = distilgpt2.forward(ids, *distilgpt2.load(Path(folder), mesh))
np.testing.assert_allclose(logits.gather(), answer["logits"], rtol=0, atol=1e-4)
"""


def test_logits_in_one_process_and_on_four_ranks(folder):
    exec(PRELUDE + SCRIPT, {"folder": folder, "comm": None})
    start = "from mpi4py.MPI import COMM_WORLD as comm; folder = sys.argv[1]"
    finished = mpiexec(4, "-c", PRELUDE + start + SCRIPT, str(folder))
    assert finished.returncode == 0, finished.stderr


def test_a_layer_has_two_all_reduces_and_nothing_else(folder):
    mesh = pk.Mesh(dp=2, mp=2)
    weights, config = distilgpt2.load(folder, mesh, is_meta=True)
    plan = pk.plan(distilgpt2.forward, pk.shard(IDS, mesh, ("dp", None)), weights, config)
    # One more sums the embeddings, whose vocabulary is split.
    assert [x[:2] for x in plan.collectives] == [("all_reduce", ("mp",))] * (1 + 2 * LAYERS)
