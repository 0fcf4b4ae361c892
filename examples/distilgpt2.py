"""GPT-2's forward pass with data and tensor parallelism, as in Megatron-LM.

python examples/distilgpt2.py                       # four devices in this process
mpiexec -n 4 python examples/distilgpt2.py --mpi    # a rank for each
python examples/distilgpt2.py --plan                # what is sent, without loading a weight
"""

import argparse
import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import phikit as pk

try:
    from safetensors import safe_open
except ImportError as error:
    raise SystemExit(f"{error}; run pip install 'phikit[example]'") from None

PROMPTS = ("The capital of France is the", "She opened the door and saw")

COLUMNS, ROWS = (None, "mp"), ("mp", None)
SPECS = {
    "wte.weight": ROWS,
    "c_attn.weight": COLUMNS,
    "c_attn.bias": ("mp",),
    "c_fc.weight": COLUMNS,
    "c_fc.bias": ("mp",),
    "c_proj.weight": ROWS,
}
"""By the end of a weight's name. The others are replicated."""


class Config(NamedTuple):
    n_layer: int
    n_head: int
    layer_norm_epsilon: float


def forward(ids: Any, weights: dict[str, Any], config: Config) -> Any:
    """The logits, with the batch split along "dp" and the vocabulary along "mp"."""
    batch, length = ids.shape

    def norm(x: Any, name: str) -> Any:
        scale, shift = weights[f"{name}.weight"], weights[f"{name}.bias"]
        return pk.layer_norm(x, x.shape[-1], scale, shift, config.layer_norm_epsilon)

    def linear(x: Any, name: str) -> Any:
        weight, bias = weights[f"{name}.weight"], weights[f"{name}.bias"]
        return pk.linear_v2(x, weight, bias, transpose_weight=False)

    def summed(x: Any) -> Any:
        return x.reshard(x.spec)

    h = summed(pk.embedding(ids, weights["wte.weight"])) + weights["wpe.weight"][:length]
    for layer in (f"h.{index}" for index in range(config.n_layer)):
        x = linear(norm(h, f"{layer}.ln_1"), f"{layer}.attn.c_attn")
        query, key, value = x.reshape(batch, length, config.n_head, 3, -1).unbind(3)
        x = pk.flash_attn(query, key, value, causal=True).reshape(h.shape)
        h = h + summed(linear(x, f"{layer}.attn.c_proj"))
        x = pk.gelu(linear(norm(h, f"{layer}.ln_2"), f"{layer}.mlp.c_fc"), "tanh")
        h = h + summed(linear(x, f"{layer}.mlp.c_proj"))
    return pk.linear_v2(norm(h, "ln_f"), weights["wte.weight"])


def load(folder: Path, mesh: pk.Mesh, *, is_meta: bool = False) -> tuple[dict[str, Any], Config]:
    """The sharded weights in a folder of `transformers`. A process reads only its own blocks."""
    settings = json.loads((folder / "config.json").read_text("utf-8"))
    config = Config(*(settings[field] for field in Config._fields))
    if config.n_head % mesh.axes["mp"]:
        raise ValueError(f"{config.n_head} heads cannot be dealt evenly along 'mp' of {mesh}")
    weights = {}
    with safe_open(folder / "model.safetensors", "numpy") as file:
        for key in file.keys():  # noqa: SIM118
            name, stored = key.removeprefix("transformer."), file.get_slice(key)
            if name.endswith(".attn.bias"):  # A causal mask, and no weight.
                continue
            shape, spec = stored.get_shape(), spec_of(name)
            if is_meta:
                weights[name] = pk.shard(pk.MetaTensor(shape, "float32"), mesh, spec)
                continue
            if "c_attn" in name:
                stored = by_head(file.get_tensor(key), config.n_head)
            weights[name] = pk.spmd.from_blocks(stored.__getitem__, shape, mesh, spec)
    return weights, config


def spec_of(name: str) -> Any:
    return SPECS.get(".".join(name.split(".")[-2:]))


def by_head(weight: np.ndarray, heads: int) -> np.ndarray:
    """Columns with each head's query, key and value together, so that a device gets whole heads."""
    return weight.reshape(*weight.shape[:-1], 3, heads, -1).swapaxes(-3, -2).reshape(weight.shape)


def download(model: str = "distilbert/distilgpt2") -> Path:
    from huggingface_hub import hf_hub_download

    names = ("config.json", "tokenizer.json", "model.safetensors")
    return [Path(hf_hub_download(model, name)) for name in names][-1].parent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--dp", type=int, default=2, help="devices that split the batch")
    parser.add_argument("--mp", type=int, default=2, help="devices that split each layer")
    parser.add_argument("--mpi", action="store_true", help="make each rank a device")
    parser.add_argument("--plan", action="store_true", help="print the plan and run nothing")
    parser.add_argument("--check", action="store_true", help="compare with transformers")
    parser.add_argument("--folder", type=Path, help="a saved GPT-2, in place of the download")
    options = parser.parse_args()

    from tokenizers import Tokenizer

    comm = None
    if options.mpi:
        from mpi4py.MPI import COMM_WORLD as comm
    mesh = pk.Mesh(dp=options.dp, mp=options.mp, comm=comm)
    folder = options.folder or download()
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    ids = np.array([tokenizer.encode(prompt).ids for prompt in PROMPTS])
    weights, config = load(folder, mesh, is_meta=options.plan)
    if options.plan:
        print(
            pk.plan(forward, pk.shard(pk.MetaTensor.like(ids), mesh, ("dp", None)), weights, config)
        )
        return
    with pk.spmd.strict():  # Nothing is sent but what `forward` asks for.
        logits = forward(pk.shard(ids, mesh, ("dp", None)), weights, config).gather()
    if 0 not in mesh.devices:
        return
    for prompt, best in zip(PROMPTS, logits[:, -1].argmax(-1), strict=True):
        print(f"{prompt} [{tokenizer.decode([best]).strip()}]")
    if options.check:
        error = np.abs(logits - logits_of_transformers(folder, ids)).max()
        print(f"largest difference from transformers: {error:.1e}")
        if not error <= 1e-3:
            raise SystemExit(1)


def logits_of_transformers(folder: Path, ids: np.ndarray) -> np.ndarray:
    import torch
    from transformers import GPT2LMHeadModel

    with torch.no_grad():
        return GPT2LMHeadModel.from_pretrained(folder)(torch.from_numpy(ids)).logits.numpy()


if __name__ == "__main__":
    main()
