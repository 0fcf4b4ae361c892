"""A plan says what a real run then does."""

import inspect
from xml.etree import ElementTree

import numpy as np
import pytest

import phikit as pk
from phikit.errors import ArgumentError, RangeError, ShardingError, TraceError
from tests.meshes import traffic_of

MESH = pk.Mesh(dp=2, mp=3)


def meta(shape, spec=None, mesh=MESH):
    return pk.shard(pk.MetaTensor(shape, "float32"), mesh, spec)


def mlp(x, up, down):
    hidden = pk.relu(x @ up)
    return x + (hidden @ down).reshard(("dp", None))


def mlp_arguments():
    return meta((8, 6), ("dp", None)), meta((6, 12), (None, "mp")), meta((12, 6), ("mp", None))


def awkward(x, weight):
    y = pk.softmax(x @ weight, 0)
    y += y.T
    return pk.cumsum(y, 1), y.sum().gather()


@pytest.mark.parametrize(
    ("function", "arguments"),
    [(mlp, mlp_arguments()), (awkward, (meta((7, 5), ("dp", "mp")), meta((5, 7), ("dp", "mp"))))],
)
def test_planned_collectives_are_those_of_a_real_run(function, arguments):
    plan = pk.plan(function, *arguments)
    arrays = [pk.shard(np.ones(x.shape, x.dtype), MESH, x.spec) for x in arguments]
    _, steps, received = traffic_of(MESH, lambda: function(*arrays))
    assert [x[:3] for x in plan.collectives] == [(x.kind, x.axes, x.bytes) for x in steps]
    assert plan.bytes_moved == received > 0
    assert pk.plan(function, *arrays).bytes_moved == received


def test_a_collective_names_its_op_and_line():
    (collective,) = pk.plan(mlp, *mlp_arguments()).collectives
    assert collective[:5] == ("all_reduce", ("mp",), 2 * 2 * 8 * 6 * 4, "reshard", "x")
    assert collective.line == (__file__, inspect.getsourcelines(mlp)[1] + 2, "mlp")


def test_memory_is_held_for_as_long_as_it_is_referred_to():
    def chain(x):
        for _ in range(5):
            x = pk.exp(x)
        return x

    def kept(x):
        return [pk.exp(x) for _ in range(5)]

    x, shard = meta((5, 10), ("dp", None)), 3 * 10 * 4
    assert pk.plan(chain, x).peak_memory == 3 * shard
    assert pk.plan(kept, x).peak_memory == 6 * shard
    assert pk.plan(lambda x: x.T[1:], x).peak_memory == shard


def test_time_is_that_of_a_ring():
    links = {"bandwidth": {"dp": 1, "mp": 100}, "latency": 0.5}
    plan = pk.plan(mlp, *mlp_arguments(), **links)
    # Each of three devices receives 2/3 of its 96 bytes, twice, in 4 rounds.
    assert plan.seconds == pytest.approx(128 / 100 + 4 * 0.5)
    assert pk.plan(mlp, *mlp_arguments()).seconds is None


def test_wanted_outputs_shard_the_open_arguments():
    x, weight = pk.MetaTensor((8, 6), "float32"), pk.MetaTensor((6, 12), "float32")
    plan = pk.plan(lambda x, w: pk.relu(x @ w), x, weight, outputs=("dp", "mp"), mesh=MESH)
    assert {name: x.spec for name, x in plan.inputs.items()} == {
        "x": ("dp", None),
        "w": (None, "mp"),
    }
    assert (plan.outputs.spec, plan.bytes_moved) == (("dp", "mp"), 0)


def test_the_backward_pass_is_the_textbooks():
    plan = pk.plan(mlp, *mlp_arguments(), backward=True)
    assert sorted((x.argument, x.kind, x.axes) for x in plan.collectives[1:]) == [
        ("gradient of down", "all_reduce", ("dp",)),
        ("gradient of up", "all_reduce", ("dp",)),
        ("gradient of x", "all_reduce", ("mp",)),
    ]
    assert {name: x.sharding for name, x in plan.gradients.items()} == {
        name: x.sharding for name, x in plan.inputs.items()
    }
    assert [*pk.plan(mlp, *mlp_arguments(), backward=["down"]).gradients] == ["down"]


def texts_in(html):
    root = ElementTree.fromstring(html)
    assert {each.tag.rpartition("}")[2] for each in root.iter()}.isdisjoint(["script", "img"])
    return [*root.itertext()]


def test_names_stay_text_in_pictures():
    axis = "<script>&\"'"
    x = meta((4, 6), (axis, None), pk.Mesh({axis: 2}))
    plan = pk.plan(lambda named: named["<img>"].sum().gather(), {"<img>": x}, backward=True)
    for thing in (x, plan):
        assert any(axis in text for text in texts_in(thing._repr_html_()))


@pytest.mark.parametrize(
    ("shape", "spec", "devices"),
    [
        ((), (), ["0,1,…,5"]),
        ((6,), ("mp",), ["0,3", "1,4", "2,5"]),
        ((4, 6), ("mp", "dp"), [*"031425"]),
        ((2, 1, 5, 6), ("dp", None, None, "mp"), [*"012345"]),
    ],
)
def test_a_picture_shows_which_device_holds_which_block(shape, spec, devices):
    texts = texts_in(meta(shape, spec)._repr_html_())
    assert [text for text in texts if not text.strip("0123456789,…")] == devices


def test_a_picture_of_thousands_of_devices_stays_small():
    mesh = pk.Mesh(a=16, b=16, c=16)
    assert len(meta((64, 64, 64), ("a", "b", "c"), mesh)._repr_html_()) < 100_000


def test_bad_plans():
    x, up, down = mlp_arguments()
    with pytest.raises(ShardingError, match=r"^plan: no array is sharded"):
        pk.plan(pk.exp, pk.MetaTensor((3,), "float32"))
    with pytest.raises(ShardingError, match=r"^plan: argument 'down' is on Mesh\(a=2\)"):
        pk.plan(mlp, x, up, meta((12, 6), None, pk.Mesh(a=2)))
    with pytest.raises(ArgumentError, match=r"^plan: argument 'backward' is \['side'\]"):
        pk.plan(mlp, x, up, down, backward=["side"])
    with pytest.raises(ArgumentError, match=r"^plan: argument 'bandwidth' .* each axis"):
        pk.plan(mlp, x, up, down, bandwidth={"dp": 1})
    with pytest.raises(RangeError, match=r"^plan: argument 'bandwidth' is 0"):
        pk.plan(mlp, x, up, down, bandwidth=0)
    with pytest.raises(TraceError, match="gathers a value that has a gradient"):
        pk.plan(lambda x: x + x.gather(), x, backward=True)


def test_arrays_that_the_function_only_refers_to_are_not_touched():
    weight = pk.shard(np.ones(12, np.float32), MESH, ("mp",))

    def model(x):
        pk.multiply(weight, 2, out=weight)
        noise = pk.uniform(12, device=pk.spmd.Layout(MESH, ("mp",)))
        heads = weight.reshape(1, 2, 3, 2)
        pk.flash_attn(heads, heads, heads, dropout=0.5)
        return x * pk.dropout(weight).reshard(None) + noise

    pk.seed(0)
    plan, _, received = traffic_of(MESH, lambda: pk.plan(model, meta((12,))))
    assert plan.bytes_moved and not received
    assert (weight.gather() == 1).all()
    drawn = pk.uniform(3)
    pk.seed(0)
    assert (drawn == pk.uniform(3)).all()


def _peak_of_twenty(step, **options):
    def model(x):
        for _ in range(20):
            x = step(x)
        return x

    return pk.plan(model, meta((2000,), ("dp",)), **options).peak_memory


def test_nothing_is_saved_for_the_gradient_of_a_number():
    assert _peak_of_twenty(lambda x: x * 2.0, backward=True) < 5 * 4000


def test_a_gathered_array_counts_only_while_it_is_referred_to():
    assert _peak_of_twenty(lambda x: (x.gather(), x)[1]) == 4000 + 8000
