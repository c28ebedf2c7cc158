"""The PINN, against closed forms, the grid and paths of least action; its files; and the paper's recipe."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure

from fusionlib import transitions as tr
from fusionlib.transitions.landscapes.pinn.checks import estimate
from fusionlib.transitions.landscapes.pinn.jacobian import weight_jacobian
from fusionlib.transitions.landscapes.pinn.loss import Batch
from fusionlib.transitions.landscapes.pinn.network import Network
from fusionlib.transitions.paper_pinn import paper_pinn
from tests.transitions.models import constructed, model, rescaled, rotated, transformed

VERSION_1 = Path(__file__).with_name("pinn_version_1.json")  # the double well, from x = −1


def relative_error(values, truth):
    return np.linalg.norm(values - truth) / np.linalg.norm(truth)


@pytest.fixture(scope="module")
def plane():
    known = constructed(2, rotation=2.0)
    return known, tr.quasipotential(known.system, known.start)


def assert_solves(known, v, matrix):
    points = known.system.sample(40_000)
    truth = known.potential(points)
    well = (truth < known.barrier) & (points[:, 0] < 0)
    assert abs(v.barrier - known.barrier) < v.error < 1e-3 * known.barrier
    assert relative_error(v(points[well] @ matrix.T), truth[well]) < 1e-3  # NaN anywhere in the well would fail this
    next_well = (truth < 0.98 * known.barrier) & (points[:, 0] > 0)
    assert np.isnan(v(points[next_well | (truth > 1.1 * known.barrier)] @ matrix.T)).all()


def test_constructed_system_in_two_variables(plane):
    assert_solves(*plane, np.eye(2))


def test_constructed_system_in_three_variables():
    known = constructed(3)
    assert_solves(known, tr.quasipotential(known.system, known.start), np.eye(3))


def test_rotated_and_rescaled():
    known = constructed(2, seed=1)
    matrix = rescaled(known.system)[1] @ rotated(known.system)[1]
    assert_solves(known, tr.quasipotential(transformed(known.system, matrix, time=1e-4), matrix @ known.start), matrix)


def test_repaired_lh_model_against_the_grid_and_least_action():
    system, start = tr.load_system("lh_repaired"), (1.4, 1.0)
    v, grid = (tr.quasipotential(system, start, method) for method in ("pinn", "grid"))
    best = tr.most_probable_path(system, start, v.saddle)
    assert abs(v.barrier - best.action) < v.error < 1e-3 * best.action
    assert v(v.saddle) == pytest.approx(best.action, rel=1e-3)
    points = system.sample(20_000)
    well = points[grid(points) < 0.999 * best.action]
    assert relative_error(v(well), grid(well)) < 1e-3
    assert v.path().action == pytest.approx(best.action, rel=1e-3)
    # Outside the well the network levels off. Such points must not pass for solved.
    solved = points[np.isfinite(v(points))]
    assert relative_error(v(solved), tr.quasipotential(system, start, "grid", level=1.5)(solved)) < 1e-3


def test_one_variable_with_state_dependent_noise_is_repeatable():
    system, state = model({"x": "x - x**3 + 0.1"}, "1/(1 + x**2)"), np.random.get_state()[1].copy()
    v, again, other = (tr.quasipotential(system, [-1], seed=seed) for seed in (3, 3, 4))
    x = np.linspace(-1.1, -0.15, 20)[:, None]
    assert v(x) == pytest.approx(tr.quasipotential(system, [-1], "grid")(x), abs=1e-4)
    assert np.array_equal(v(x), again(x))
    assert not np.array_equal(v(x), other(x))
    assert np.array_equal(np.random.get_state()[1], state)


def test_a_single_well_up_to_a_level(tmp_path):
    tr.quasipotential(model({"x": "-x - x**3"}), [0], level=2).save(tmp_path / "v.json")  # V = x² + x⁴/2
    v = tr.load_quasipotential(tmp_path / "v.json")
    assert v([[-1], [0.5], [1.5]]) == pytest.approx([1.5, 0.28125, np.nan], rel=1e-4, nan_ok=True)
    with pytest.raises(ValueError, match="no barrier"):
        _ = v.barrier
    with pytest.raises(ValueError, match="needs an end"):
        v.path()


@pytest.mark.parametrize("end", [None, (-0.6, 0.3)])
def test_its_path_is_the_path_of_least_action(plane, end):
    known, v = plane
    path, best = v.path(end), tr.most_probable_path(known.system, known.start, end or known.saddle)
    assert path.action == pytest.approx(best.action, rel=2e-4)
    assert path.points[[0, -1]] == pytest.approx(np.array([known.start, end or known.saddle]), abs=0.02)
    assert (np.diff(path.times) > 0).all()
    assert np.linalg.norm(path.points[:, None] - best.points, axis=-1).min(axis=1).max() < 0.03
    assert isinstance(path, tr.Path)
    assert abs(path.action - known.potential(np.array(end or known.saddle))) < path.error < 1e-3
    # On an optimal path the action so far is V, and the momentum is ∇V; both are known here in closed form.
    assert path.running_action == pytest.approx(known.potential(path.points), abs=1e-3)
    assert path.momenta == pytest.approx(known.system.expression("V").gradient(path.points), abs=0.02)
    with pytest.raises(tr.Refused, match="not solved"):
        v.path(known.end)


def test_its_own_check_sees_a_wrong_network(plane):
    _, v = plane
    wrong = replace(v._well, network=v.network.with_weights(1.02 * v.network.weights))
    truth = relative_error(wrong.network.values(wrong.region.x), v.network.values(wrong.region.x))
    assert 1e-3 < truth / 2 < estimate(wrong, np.random.default_rng(0)).field_error


def test_it_refuses_when_unconverged():
    with pytest.raises(tr.Refused, match="has not converged: V and the action"):
        tr.quasipotential(tr.load_system("double_well"), [-1], tolerance=1e-9, rounds=1)


def test_a_narrow_network_is_worse_and_says_so():
    system = tr.load_system("double_well")  # V = (1 − x²)²/2
    x = np.linspace(-1.4, -0.1, 50)
    narrow, wide = (tr.quasipotential(system, [-1], width=n, points=60, rounds=1, tolerance=0.1) for n in (1, 8))
    narrow_error, wide_error = (
        relative_error(v.network.values(v.whitened(x[:, None])), (1 - x**2) ** 2 / 2) for v in (narrow, wide)
    )
    assert (narrow.network.sizes, wide.network.sizes) == ((1, 1, 1, 1, 1), (1, 8, 8, 8, 1))
    assert wide_error < narrow_error / 3
    assert narrow_error / 3 < narrow.field_error < 3 * narrow_error


def test_the_network_is_a_torch_module_and_a_copy(plane):
    known, v = plane
    point = np.array([[-0.6, 0.3]])
    before = v(point)
    network = v.network
    assert isinstance(network, torch.nn.Module)
    assert network(torch.tensor(v.whitened(point))).item() == pytest.approx(known.potential(point).item(), rel=1e-3)
    with torch.no_grad():
        for parameter in network.parameters():
            parameter.zero_()
        assert network(torch.tensor([[3.0, 4.0]], dtype=torch.float64)).item() == 12.5  # the quadratic
        assert v(point) == before


def test_training_leaves_torch_as_it_was():
    threads = torch.get_num_threads()
    generator = torch.get_rng_state()
    torch.set_num_threads(3)
    try:
        with torch.no_grad():
            tr.quasipotential(tr.load_system("double_well"), [-1], width=4, points=40).path()
            assert not torch.is_grad_enabled()
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(threads)
    assert torch.get_default_dtype() == torch.float32
    assert torch.equal(torch.get_rng_state(), generator)


def test_its_picture_spans_the_well(plane):
    known, v = plane
    left, right = v.plot(Figure().subplots()).get_xlim()
    assert left < known.start[0] < known.saddle[0] < right < known.end[0]


@pytest.mark.parametrize(
    ("system", "start", "options", "cause"),
    [
        (tr.load_system("lh_printed"), [1.4, 0.2], {}, "PINN needs a stable fixed point"),
        (constructed(4).system, [-1, 0, 0, 0], {}, "at most 3 variables"),
        (model({"x": "x - x**3", "y": "-y + x"}, {"x": "1", "y": "0"}), [-1, -1], {}, "noise vanishes"),
        (model({"x": "-x"}), [0], {}, "no way out"),
        (model({"x": "x - x**3", "y": "-500*(y - sin(3*x))"}), [-1, 0], {"points": 400}, "3 times the barrier"),
        (tr.load_system("double_well"), [-1], {"level": 2}, "method='grid'"),
        (tr.load_system("double_well"), [-1], {"seed": 0.5}, "seed"),
        (tr.load_system("double_well"), [-1], {"width": 0}, "width must be a whole number"),
        (tr.load_system("double_well"), [-1], {"points": 10**6}, "points must be at most"),
        (tr.load_system("double_well"), [-1], {"method": "grid", "rounds": 2}, "option of method='pinn'"),
    ],
)
def test_refusals_name_the_cause(system, start, options, cause):
    with pytest.raises(ValueError, match=cause):
        tr.quasipotential(system, start, **{"method": "pinn"} | options)


def random_network(d, random):
    network = Network.quadratic((d, 5, 4, d), random)
    return network.with_weights(random.normal(size=len(network.weights)) / 2)


@pytest.mark.parametrize("d", [1, 2, 3])
def test_derivatives_against_finite_differences(d):
    random = np.random.default_rng(d)
    unscaled = random_network(d, random)
    x = random.normal(size=(30, d))
    network = unscaled.scaled_to(3 * x + 1)
    assert network.values(x) == pytest.approx(unscaled.values(x))
    slopes = [(network.values(x + step) - network.values(x - step)) / 2e-6 for step in 1e-6 * np.eye(d)]
    assert network.gradient(x) == pytest.approx(np.transpose(slopes), abs=1e-6)

    batch = Batch(x, random.normal(size=x.shape), np.eye(d) + np.full((30, d, d), 0.3))
    change = random.normal(size=len(network.weights))
    up, down = (batch.residuals(network.with_weights(network.weights + h * change), 0.5) for h in (1e-6, -1e-6))
    jacobian = weight_jacobian(network, x, batch.residuals(network, 0.5).velocity)
    assert change @ jacobian == pytest.approx((up.values - down.values) / 2e-6, abs=1e-5)


def test_the_jacobian_is_what_plain_autograd_gives_point_by_point():
    random = np.random.default_rng(0)
    x, direction = random.normal(size=(2, 6, 2))
    network = random_network(2, random).scaled_to(x)
    for point, along, column in zip(x, direction, weight_jacobian(network, x, direction).T, strict=True):
        place = torch.tensor(point[None], requires_grad=True)
        (slope,) = torch.autograd.grad(network(place), place, create_graph=True)
        network.zero_grad()
        (slope @ torch.tensor(along)).backward()
        expected = [torch.vstack([layer.weight.grad.T, layer.bias.grad]) for layer in network.linears]
        assert column == pytest.approx(np.concatenate(expected, axis=None), abs=1e-12)


def test_a_new_process_imports_torch_only_to_load_and_gets_the_same_values(plane, tmp_path):
    known, v = plane
    v.save(tmp_path / "v.json")
    script = (
        "import sys; from fusionlib import transitions as tr; "
        "tr.quasipotential(tr.load_system('maier_stein', beta=1), [-1, 0], 'grid'); early = 'torch' in sys.modules; "
        "v = tr.load_quasipotential(sys.argv[1]); print(v([-0.6, 0.3]), v.barrier, v.error, int(early))"
    )
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path / "v.json"], text=True)
    assert list(map(float, output.split())) == pytest.approx([v([-0.6, 0.3]), v.barrier, v.error, 0], rel=1e-13)
    assert tr.load_quasipotential(tmp_path / "v.json").saddle.position == pytest.approx(known.saddle, abs=1e-9)


def test_a_version_1_file_still_loads():
    v, x = tr.load_quasipotential(VERSION_1), np.linspace(-1.4, 0, 15)
    assert v(x[:, None]) == pytest.approx((1 - x**2) ** 2 / 2, abs=1e-4)
    assert v.barrier == pytest.approx(0.5, abs=1e-4)
    # What fusionlib 0.1.0, whose network was in NumPy, gives for this file.
    assert v([-1.3, -0.5, -0.1]) == pytest.approx(
        [0.238050146293351, 0.28124999951825086, 0.49005033807438325], rel=1e-12
    )
    assert v.gradient([-0.5]) == pytest.approx([0.7500003089294192], rel=1e-12)


def test_a_version_1_file_is_saved_again_as_it_was(tmp_path):
    tr.load_quasipotential(VERSION_1).save(tmp_path / "v.json")
    assert json.loads((tmp_path / "v.json").read_text()) == json.loads(VERSION_1.read_text())
    with pytest.raises(ValueError, match="cannot read"):
        tr.load_quasipotential(tmp_path / "absent.json")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda record: json.dumps(record)[:500], "not whole JSON"),
        (lambda record: json.dumps([1, 2]), "not a fusionlib-pinn"),
        (lambda record: json.dumps(record | {"version": 2}), "version 2"),
        (lambda record: json.dumps(record | {"format": "other"}), "not a fusionlib-pinn"),
        (lambda record: json.dumps({k: v for k, v in record.items() if k != "region"}), "lacks 'region'"),
        (lambda record: json.dumps(record | {"network": record["network"] | {"weights": [1.0]}}), "damaged"),
        (lambda record: json.dumps(record | {"network": record["network"] | {"sizes": [2, 2]}}), "do not fit"),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, spoil, cause):
    (tmp_path / "v.json").write_text(spoil(json.loads(VERSION_1.read_text())))
    with pytest.raises(ValueError, match=cause):
        tr.load_quasipotential(tmp_path / "v.json")


def test_the_papers_recipe_learns_a_linear_well_and_leaves_torch_alone():
    state = torch.get_rng_state(), torch.get_num_threads(), torch.get_default_dtype()
    system, x = model({"x": "-0.5*x + y", "y": "-0.5*y - x"}), np.linspace(-1, 1, 10)
    v = paper_pinn(system, [0, 0], [x, x], epochs=1000)  # V = (x² + y²)/2, where the recipe starts from twice that
    points = system.sample(200) / 2
    assert v.losses[-1] < v.losses[0] / 10
    assert v([0, 0]) == 0
    assert relative_error(v(points), np.sum(points**2, axis=1) / 2) < 0.5
    assert torch.equal(state[0], torch.get_rng_state())
    assert state[1:] == (torch.get_num_threads(), torch.get_default_dtype())
