"""Barriers where the plain minimum-action method fails: cycles, angles, singular noise, thin features, odd rims."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.integrate import quad

from fusionlib import transitions as tr
from fusionlib.transitions import barriers
from fusionlib.transitions.paths import routes
from tests.transitions.models import model, rotated

WELL = "x - x**3"
# V = ∫ against the drift, for a unit tilt of 0.3 on a washboard.
TILTED = quad(lambda x: 2 * (np.sin(x) - 0.3), np.arcsin(0.3), np.pi - np.arcsin(0.3))[0]


def assert_right(path, exact):
    assert abs(path.action - exact) <= path.error < 1e-5 * exact


def stuart_landau(speed):
    """The drift is −∇V/2 plus a rotation along the contours of V = (r² − 1)²/2, so V is exact at any `speed`."""
    return model({"x": f"x*(1 - s) - ({speed})*y", "y": f"y*(1 - s) + ({speed})*x"}, definitions={"s": "x*x + y*y"})


def kramers(**more):
    """Noise on the velocity alone, at temperature ε: V is the energy."""
    drifts = {"x": "v", "v": f"{WELL} - 0.5*v", **more}
    return model(drifts, noise=dict.fromkeys(drifts, 0) | {"v": 1})


def layered():
    """A thin layer of strong noise at y = 0.6 is a cheaper road than the axis, which costs ½."""
    noise = {"x": "sqrt(1 + 100*exp(-((y - 0.6)/0.005)**2))", "y": 1}
    return model({"x": WELL, "y": "-y"}, noise=noise, span={"x": (-2, 2), "y": (-1, 1)})


def angle(drift, noise=1, **others):
    return tr.System({"p": tr.Variable(drift=drift, noise=noise, range=(-np.pi, np.pi), period="2*pi"), **others})


@pytest.mark.parametrize(("speed", "end"), [("1", [0, 0]), ("2*s - 1", [0.3, 0.4]), ("1 + 0.8*x", [-1.2, 0.5])])
def test_paths_from_a_cycle_cost_the_exact_quasipotential(speed, end):
    assert_right(tr.most_probable_path(stuart_landau(speed), [1, 0], end), (np.dot(end, end) - 1) ** 2 / 2)


def ring_saddle():
    """A gradient system plus a rotation: V = 2/3 on a saddle cycle, and 1 at the saddle point within it."""
    drifts = {"x": "-x*Us - y", "y": "-y*Us + x", "z": "4*z*(1 - z**2)*W - z*s"}
    definitions = {"s": "x**2 + y**2", "W": "1/2 + s - 5/2*s**2 + 4/3*s**3"}
    definitions["Us"] = "2*(1 - z**2)**2*(1 - s)*(1 - 4*s) + z**2"
    return model(drifts, span=(-1.5, 1.5), definitions=definitions)


def test_a_saddle_cycle_may_be_the_lowest_way_out():
    system = ring_saddle()
    assert_right(tr.lowest_barrier(system, [0, 0, -1]), 2 / 3)
    across = tr.most_probable_path(system, [0, 0, -1], [0, 0, 1])
    assert_right(across, 2 / 3)
    assert np.linalg.norm(np.diff(across.points, axis=0), axis=1).max() < 0.2  # the drift leads round the ring
    np.testing.assert_allclose(across.points[-1], [0, 0, 1], atol=1e-3)


def test_a_weakly_damped_and_sheared_focus_is_left_along_a_spiral():
    # ṙ = −0.02 r(1 − r²), so V = 0.02 (r² − r⁴/2), whatever the rotation.
    drifts = {"x": "-0.02*x*(1 - s) - (1 + s/2)*y", "y": "-0.02*y*(1 - s) + (1 + s/2)*x"}
    path = tr.most_probable_path(model(drifts, definitions={"s": "x*x + y*y"}), [0, 0], [0.8, 0])
    assert_right(path, 0.02 * (0.8**2 - 0.8**4 / 2))


def test_a_weakly_damped_and_sheared_cycle_is_left_for_a_saddle_cycle():
    # ṙ = g r with g = 0.01 (s − 1)(s − 2)(3 − s) and s = r², so the barrier is −∫g ds from 1 to 2 at any rotation.
    drifts = {"x": "g*x - (1 + s/2)*y", "y": "g*y + (1 + s/2)*x"}
    system = model(drifts, definitions={"s": "x*x + y*y", "g": "0.01*(s - 1)*(s - 2)*(3 - s)"})
    assert_right(tr.lowest_barrier(system, [1, 0]), 0.01 / 4)


def test_a_barrier_of_ninety_loops_between_two_cycles():
    # No exact value is known. An earlier solver gave these six digits.
    path = tr.lowest_barrier(tr.load_system("kim_diamond", Q=0.95), [0.94, 0.75, 0.74])
    assert path.action == pytest.approx(1.74041e-4, abs=5e-10)
    assert path.error < 1e-5 * path.action


def test_a_flat_saddle():
    # x is a diffusion of its own, with V = −2∫b = 1/6.
    assert_right(tr.lowest_barrier(model({"x": "x**3*(1 - x**2)", "y": "x - y"}), [-1, -1]), 1 / 6)


def test_an_angle_slips_by_a_whole_turn():
    well = np.arcsin(0.3)
    path = tr.most_probable_path(angle("0.3 - sin(p)"), [well], [well + 2 * np.pi])
    assert_right(path, TILTED)
    assert path.points[-1, 0] == pytest.approx(well + 2 * np.pi, abs=1e-3)


def test_a_point_on_a_circle_is_reached_the_cheaper_way_round():
    # Just behind the saddle, backward, lies the slope that a climb forward descends for free.
    assert_right(tr.most_probable_path(angle("0.3 - sin(p)"), [0.3], [-2.0]), TILTED)


def test_a_pendulum_with_noise_on_its_velocity():
    system = angle("v", 0, v=tr.Variable(drift="-sin(p) - v", noise="sqrt(2)", range=(-4, 4)))
    assert_right(tr.lowest_barrier(system, [0, 0]), 2)  # the energy at the top


@pytest.mark.parametrize("form", ["plain", "rotated", "three variables"])
def test_kramers_barrier_and_time(form):
    system = kramers(z="x - z") if form == "three variables" else kramers()
    start = np.array([-1, 0, -1])[: system.dimension]
    if form == "rotated":
        system, matrix = rotated(system)
        start = matrix @ start
    assert_right(tr.lowest_barrier(system, start), 0.25)
    growth = np.sqrt(1 + 0.25**2) - 0.25
    formula = 2 * np.pi / growth / np.sqrt(2) * np.exp(0.25 / 0.05)  # Kramers', for moderate friction
    assert tr.mean_passage_time(system, start, -start, eps=0.05, method="asymptotic").value == pytest.approx(
        formula, rel=0.01
    )


def test_coloured_noise_follows_its_series():
    # With f = x − x³, V/2 = −∫f (1 + τ²f′² − τ⁴f²f″²) dx + O(τ⁶), from −1 to 0.
    tau = 0.05
    system = model({"x": f"{WELL} + u", "u": f"-u/{tau}"}, noise={"x": 0, "u": 1 / tau})
    series = (1 + tau**2 / 2 - 6 * tau**4 / 5) / 2
    assert tr.lowest_barrier(system, [-1, 0]).action == pytest.approx(series, abs=10 * tau**6)


def test_a_point_that_noise_cannot_reach_is_refused():
    system = model({"x": WELL, "y": "-y"}, noise={"x": 1, "y": 0})
    assert_right(tr.lowest_barrier(system, [-1, 0]), 0.5)
    with pytest.raises(tr.Refused, match="noise cannot take the model"):
        tr.most_probable_path(system, [-1, 0], [-1, 0.5])


@pytest.mark.parametrize("others", [{}, {"y": "-y"}])
@pytest.mark.parametrize(("height", "width"), [(20, 0.003), (6000, 1e-5), (20, 1e-5)])
def test_a_thin_bump_adds_twice_its_area(height, width, others):
    system = model({"x": f"{WELL} - {height}*exp(-((x + 0.43)/{width})**2)", **others})
    assert_right(tr.lowest_barrier(system, [-1, 0][: system.dimension]), 0.5 + 2 * height * width * np.sqrt(np.pi))


def test_a_jump_of_the_drift_on_the_way():
    system = model({"x": f"({WELL})*(1.5 + 0.5*sign(x + 0.4))", "y": "-y"})
    assert_right(tr.lowest_barrier(system, [-1, 0]), 1 - (1 - 0.4**2) ** 2 / 2)  # the last stretch counts twice


def test_a_thin_layer_is_found_by_the_search_or_else_by_the_grid(monkeypatch):
    found = tr.lowest_barrier(layered(), [-1, 0]).action
    assert found == pytest.approx(0.417, abs=1e-3)  # by the grid solver
    monkeypatch.setattr(routes, "layer_guesses", lambda *_: [])
    assert tr.lowest_barrier(layered(), [-1, 0]).action == pytest.approx(found, rel=1e-6)


def test_a_lower_grid_that_no_path_confirms_is_refused(monkeypatch):
    sweep = barriers.swept_barrier
    monkeypatch.setattr(barriers, "swept_barrier", lambda *args, **kwargs: replace(sweep(*args, **kwargs), height=0.4))
    with pytest.raises(tr.Refused, match=r"costs 0\.5, but the grid gives 0\.4"):
        tr.lowest_barrier(tr.load_system("maier_stein", beta=1), [-1, 0])


@pytest.mark.parametrize(("drifts", "exact"), [({"x": "sign(x) - x"}, 1), ({"x": "sign(x + y/2) - x", "y": "-y"}, 0.8)])
def test_a_rim_that_is_a_jump_has_its_barrier(drifts, exact):
    # V is the squared distance from (−1, 0), and the barrier that to the line.
    assert tr.lowest_barrier(model(drifts), [-1, 0][: len(drifts)]).action == pytest.approx(exact, rel=1e-6)


def test_a_lower_rim_with_no_saddle_is_refused():
    # On the rim x = 0, y grows for ever. The only saddle, at x = −2.5, is far higher.
    system = model({"x": "x*(1 - x*x)*(x + 2.5)", "y": "1 - (1 - exp(-9*x*x))*(1 + y)"}, span=(-3, 3))
    assert [way.saddle.position[0] for way in tr.exits(system, [-1, 0])] == pytest.approx([-2.5])
    with pytest.raises(tr.Refused, match="is through no saddle"):
        tr.lowest_barrier(system, [-1, 0])


def test_rough_barriers():
    line = model({"x": "0.3 - sin(x)"}, span=(-1, 4))
    home = tr.attractor(line, [0])
    assert min(routes.rough_barrier(line, home, way.saddle) for way in tr.exits(line, home)) == pytest.approx(
        TILTED, rel=1e-10
    )
    plane = tr.load_system("maier_stein", beta=10)
    home = tr.attractor(plane, [-1, 0])
    assert routes.rough_barrier(plane, home, tr.exits(plane, home)[0].saddle) == pytest.approx(0.34004, rel=0.01)
    ring = stuart_landau("1")
    found = routes.rough_threshold_barrier(ring, tr.attractor(ring, [1, 0]), ring.condition("x > 1.3"))
    assert found == pytest.approx((1.3**2 - 1) ** 2 / 2, rel=0.01)


def test_a_continued_path_leaves_the_axis_where_a_fresh_one_does():
    paths = []
    for beta in (3, 3.5, 5, 6):  # the straight path stops being a minimum at 4
        system = tr.load_system("maier_stein", beta=beta)
        paths = barriers.lowest_paths(system, tr.attractor(system, [-1, 0]), paths)
        assert paths[0].action == pytest.approx(tr.lowest_barrier(system, [-1, 0]).action, rel=1e-6)


@pytest.mark.parametrize("curvature", [1e-3, 1e-6])
def test_a_nearly_quartic_well_has_its_barrier(curvature):
    """y only follows, so the barrier is −2∫b dx, from −1 to 0."""
    system, turn = rotated(model({"x": f"-(x + 1)*({curvature} + (x + 1)**2)*x*(x - 1)", "y": "0.8*cos(x) - 2*y"}))
    assert tr.lowest_barrier(system, turn @ [-1, 0.2]).action == pytest.approx(2 / 15 + curvature / 2, rel=1e-7)


def test_every_mirror_copy_finds_the_way_that_swings_through_its_twin():
    """The straight way costs 0.0372. The symmetries of A and Z make all four barriers equal."""
    system = tr.load_system("kim_diamond")
    for a in (-1, 1):
        saddle = min(tr.fixed_points(system), key=lambda point: system.distance(point.position, [0.36 * a, 0, 1.1]))
        for z in (-1, 1):
            path = tr.most_probable_path(system, [0.86 * a, 0.7 * z, 0.57], saddle)
            assert path.action == pytest.approx(0.036013, abs=1e-6)


def test_round_off_along_a_nullcline_is_not_a_thin_feature():
    path = tr.lowest_barrier(model({"x": "x - x**3", "y": "y - y**3"}), [-1, -1])
    assert path.action == pytest.approx(0.5, rel=1e-8)
    assert len(path.points) < 2000  # each false feature brings dozens of knots
