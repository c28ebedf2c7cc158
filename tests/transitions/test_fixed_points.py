import numpy as np
import pytest
from scipy.interpolate import CubicSpline

from fusionlib import transitions as tr
from fusionlib.transitions.systems.elimination import solved
from tests.transitions.models import model, rescaled


def test_repaired_model_has_the_reference_points():
    # Reference values from an independent solver, with scipy's wofz and finite differences.
    high, saddle, low = tr.fixed_points(system := tr.load_system("lh_repaired"))
    assert [p.kind for p in (high, saddle, low)] == ["stable focus", "saddle", "stable focus"]
    expected = [[-1.396245, 0.181980], [0.020035, 0.6], [1.396245, 0.981884]]
    np.testing.assert_allclose([p.position for p in (high, saddle, low)], expected, atol=1e-6)
    np.testing.assert_allclose(low.eigenvalues, [-0.055401 - 0.314523j, -0.055401 + 0.314523j], atol=1e-6)
    hessian = np.linalg.inv(tr.covariance(system, low))
    np.testing.assert_allclose(hessian, [[10.4198, -4.6202], [-4.6202, 20.9627]], atol=1e-4)


def test_units_change_nothing():
    system = tr.load_system("lh_repaired")
    scaled, matrix = rescaled(system)
    for point, other in zip(tr.fixed_points(system), tr.fixed_points(scaled), strict=True):
        np.testing.assert_allclose(other.position, matrix @ point.position, rtol=1e-9)
        np.testing.assert_allclose(other.eigenvalues, 1e4 * point.eigenvalues, rtol=1e-9)


@pytest.mark.parametrize("seed", range(5))
def test_every_root_of_a_polynomial_is_found(seed):
    roots = np.sort(np.random.default_rng(seed).uniform(-2, 2, 6))
    system = model({"x": "*".join(f"(x - {root})" for root in roots), "y": "x/2 - y"})
    np.testing.assert_allclose([point.position[0] for point in tr.fixed_points(system)], roots, atol=1e-9)


def test_all_81_points_of_four_double_wells_are_found():
    points = tr.fixed_points(model({name: f"{name} - {name}**3" for name in "abcd"}))
    assert (len(points), sum(point.stable for point in points)) == (3**4, 2**4)


@pytest.mark.parametrize("drifts", [{"x": "-x**3"}, {"x": "y", "y": "-x"}])
def test_a_marginal_point_is_not_called_stable(drifts):
    assert [point.kind for point in tr.fixed_points(model(drifts))] == ["non-hyperbolic"]


def test_a_line_of_fixed_points_is_refused():
    with pytest.raises(ValueError, match="continuum"):
        tr.fixed_points(model({"x": "y - x", "y": "x - y"}))


def test_start_stands_for_its_attractor_not_the_nearest_one():
    # U = 0.6 is invariant, so a point just above it belongs to the upper well wherever X is.
    assert tr.attractor(tr.load_system("lh_repaired"), {"X": -1.4, "U": 0.61}).position[0] > 1


def test_an_unstable_manifold_that_ends_on_a_saddle_is_followed_further():
    system = tr.load_system("kim_diamond")
    ways = tr.exits(system, tr.attractor(system, [0, 0, 1.4]))
    signs = {tuple(np.sign(place.position[:2])) for way in ways for place in way.destinations}
    assert signs == {(-1, -1), (-1, 1), (1, -1), (1, 1)}


def test_an_attractor_far_outside_the_range_is_still_known():
    system = model({"x": "x - x**3"}, span=(-1.2, -0.4))
    (way,) = tr.exits(system, tr.attractor(system, [-1]))
    assert way.destinations == [tr.attractor(system, [2])]


@pytest.mark.parametrize(("start", "cause"), [([1], "must give x, y"), ([np.nan, 0], "finite number")])
def test_refusals_name_the_cause(start, cause):
    with pytest.raises(ValueError, match=cause):
        tr.lowest_barrier(tr.load_system("maier_stein"), start)


def test_the_printed_model_has_nothing_to_escape_from():
    with pytest.raises(ValueError, match="no stable fixed point"):
        tr.most_probable_path(tr.load_system("lh_printed"), [1.3962, 1], [0.02, 0.6])


def test_a_start_on_the_separatrix_is_refused():
    with pytest.raises(ValueError, match="ends at the saddle"):
        tr.attractor(tr.load_system("maier_stein"), [0, 0.5])


def test_the_cheapest_way_to_h_mode_swings_through_the_mirror_copy():
    # The route that keeps Z > 0 costs 0.0372. The action is summed here from the equations, written out anew.
    path = tr.most_probable_path(tr.load_system("kim_diamond"), [0.86, 0.7, 0.57], [0.35537, 0, 1.1177])
    curve, times = CubicSpline(path.times, path.points), np.linspace(0, path.times[-1], 100_001)
    a, z, n = curve(times).T
    drift = [
        a / 2 * (n - 0.2 * a**2 - 0.7 * n**4 - 0.7 * z**2),
        1.5 * a**2 * z / (1 + n**4) - z,
        0.7 - a**2 * n - n / 2,
    ]
    action = np.trapezoid(np.sum((curve(times, 1).T - drift) ** 2, axis=0) / 2, times)
    assert path.action == pytest.approx(action, rel=1e-6)
    assert action < 0.0361


@pytest.mark.parametrize("size", [1, 2, 3, 20])
def test_small_systems_are_solved_as_lapack_solves_them(size):
    random = np.random.default_rng(size)
    matrices = random.normal(size=(50, size, size))
    matrices[:, 0, 0] *= size == 1  # so that rows must be exchanged
    right = random.normal(size=(50, size, 2))
    np.testing.assert_allclose(solved(matrices, right, np.nan), np.linalg.solve(matrices, right), rtol=1e-7)
    assert np.isnan(solved(0 * matrices, right, np.nan)).all()
