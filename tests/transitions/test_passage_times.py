"""`passage_times`, and `simulate` with the time t."""

import math
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats
from scipy.optimize import brentq

from fusionlib import transitions as tr
from fusionlib.transitions.simulation.normals import TAIL, fill_with_normals
from tests.transitions.models import model


def passages(system, point, until, **options):
    return tr.passage_times(system, point, until, **{"jobs": 1, **options})


def standard_error(values):
    return np.std(values) / math.sqrt(len(values))


def test_the_normal_numbers_are_normal_in_body_and_tails():
    values = np.empty(2_000_000)
    fill_with_normals(values, len(values), np.random.default_rng(0))
    edges = np.array([-np.inf, -4, -3.3, -TAIL, *stats.norm.ppf(np.arange(1, 16) / 16), TAIL, 3.3, 4, np.inf])
    expected = len(values) * np.diff(stats.norm.cdf(edges))
    assert stats.chisquare(np.histogram(values, edges)[0], expected).pvalue > 0.001
    assert np.abs(np.corrcoef(values.reshape(-1, 4).T ** 2) - np.eye(4)).max() < 0.006


@pytest.mark.parametrize(
    ("system", "start"),
    [
        (model({"x": "Q + x**2", "Q": "0.01"}, noise={"x": "1", "Q": "0"}), [-1, -1]),
        (model({"x": "0.01*t - 1 + x**2"}), [-1]),
    ],
    ids=["as a variable", "as the time"],
)
def test_a_ramp_through_a_fold(system, start):
    # The mean and the spread of Q are from the Fokker–Planck equation.
    found = passages(system, start, "x > 2", eps=0.1, runs=10_000, duration=200)
    powers = 0.01 * found.times - 1
    assert found.unfinished == 0
    assert abs(powers.mean() + 0.0251) < 3 * standard_error(powers)
    assert abs(powers.std() - 0.0929) < 3 * standard_error((powers - powers.mean()) ** 2) / (2 * 0.0929)
    assert found.points.shape == (10_000, system.dimension)
    np.testing.assert_allclose(found.points[:, 0], 2)


@pytest.mark.parametrize(("drift", "until"), [("1", "x > 1"), ("0", "x > 1 - t"), ("1", "abs(x - 1.0001) < 1e-4")])
def test_brownian_motion_with_drift_arrives_at_inverse_gaussian_times(drift, until):
    found = passages(model({"x": drift}), [0], until, eps=0.5, runs=4000, duration=1.5)
    exact = stats.invgauss(0.5, scale=2)
    assert stats.binomtest(found.unfinished, 4000, exact.sf(1.5)).pvalue > 0.001
    assert stats.kstest(found.times, lambda time: exact.cdf(time) / exact.cdf(1.5)).pvalue > 0.001


def test_a_start_next_to_the_target_has_the_right_shortest_times():
    found = passages(model({"x": "1"}), [0], "x > 0.01", eps=1, runs=2000, duration=50)
    assert stats.kstest(found.times, stats.invgauss(100, scale=1e-4).cdf).pvalue > 0.001


@pytest.mark.parametrize(
    ("drift", "start", "until", "exact"),
    [
        ("x**2", 1, "x > 1e6", 1 - 1e-6),
        ("exp(x)", 0, "x > 30", 1),
        ("cos(200*t) + 0.1", 0, "x > 0.5", None),
        ("1e4*exp(-((t - 7)/1e-4)**2)", 0, "x > sqrt(pi)/2", 7),
        ("1", 0, "abs(x - 1.5) < 1e-6", 1.5),
        ("1", 0, "exp(-((x - 1.5)/1e-4)**2) > 0.5", 1.5),
        ("1", 0, "x > 1 and 1000*sin(t) < 0", math.pi),
        ("0", 0, "t > 3.21", 3.21),
    ],
)
def test_without_noise_the_time_is_that_of_the_exact_orbit(drift, start, until, exact):
    if exact is None:
        times = np.linspace(4.9, 5.1, 20_001)
        first = np.argmax(np.sin(200 * times) / 200 + 0.1 * times > 0.5)
        exact = brentq(lambda t: math.sin(200 * t) / 200 + 0.1 * t - 0.5, times[first - 1], times[first])
    found = passages(model({"x": drift}), [start], until, eps=0, runs=2, duration=10)
    np.testing.assert_allclose(found.times, [exact] * 2, rtol=5e-4)


def test_a_target_in_a_variable_without_noise():
    # x = t + ∫W is Gaussian, and at this noise it never turns back, so the chance of arrival by t is that of x > 1.
    system = model({"x": "v", "v": "0"}, noise={"x": "0", "v": "1"})
    found = passages(system, [0, 1], "x > 1", eps=0.02, runs=4000, duration=5)
    assert stats.kstest(found.times, lambda t: stats.norm.cdf((t - 1) / np.sqrt(0.02 * t**3 / 3))).pvalue > 0.001
    np.testing.assert_allclose(found.points[:, 0], 1)


def test_each_run_ends_on_the_side_that_it_met():
    # Brownian motion leaves an interval at each end with a chance in proportion to the distance from the other.
    found = passages(model({"x": "0"}), [0], "1000*x > 500 or x < -1.5", eps=1, runs=4000)
    right = found.points[:, 0] > 0
    np.testing.assert_allclose(found.points[:, 0], np.where(right, 0.5, -1.5))
    assert stats.binomtest(right.sum(), 4000, 0.75).pvalue > 0.001
    assert abs(found.times.mean() - 0.75) < 3.3 * standard_error(found.times)


def test_an_edge_that_is_never_reached_is_not_overshot():
    # By Feller's test, dx = (1 − x) dt + √(εx) dW reaches 0 only if ε > 2.
    system = model({"x": "1 - x"}, noise="sqrt(x)", span=(0, 3))
    assert passages(system, [1], "x <= 0", eps=1.9, runs=300, duration=20).unfinished == 300
    assert passages(system, [1], "x <= 0 or x > 3", eps=1.9, runs=300).points.min() == pytest.approx(3)
    assert passages(system, [1], "x <= 0", eps=4, runs=300).unfinished == 0


def test_divergence_matters_only_before_arrival():
    system = model({"x": "x**3 - x"})
    assert passages(system, [0], "abs(x) > 3", eps=1, runs=300).unfinished == 0
    with pytest.raises(tr.Refused, match=r"\d+ of 300 runs diverged before they arrived"):
        passages(system, [0], "x > 3", eps=1, runs=300)


def test_a_parameter_may_be_named_t():
    found = passages(model({"x": "t"}, parameters={"t": 2}), [0], "x > t", eps=0, runs=1)
    assert found.times == pytest.approx([1])


def test_an_angle_may_be_driven_in_time():
    system = tr.System({"phi": tr.Variable(drift="2*t", noise="1", range=(0, 6.28), period="2*pi")})
    assert passages(system, [0], "phi > 9", eps=0, runs=1).times == pytest.approx([3], rel=1e-3)
    assert passages(system, [3], "1 < phi < 2", eps=0, runs=1).points[0] == pytest.approx([1], rel=1e-3)


def test_the_result_is_a_table_and_a_picture_and_the_same_on_any_workers():
    asked = tr.load_system("double_well"), [-0.2], [1]
    found = passages(*asked, eps=0.3, runs=1500, duration=10)
    assert 0 < found.unfinished == 1500 - len(found.to_frame())
    assert list(found.to_frame()) == ["time", "x"]
    assert sum(bar.get_height() for bar in found.plot().patches) == len(found.times)
    np.testing.assert_array_equal(found.times, passages(*asked, eps=0.3, runs=1500, duration=10, jobs=2).times)
    nothing = passages(*asked, eps=0.001, runs=5, duration=1)
    assert nothing.points.shape == (0, 1)
    assert "0 of 5" in repr(nothing)


@pytest.mark.parametrize(
    ("drift", "until", "options", "cause"),
    [
        ("-x", "x < 1", {}, "already holds"),
        ("-x", "x > 1", {"eps": -1}, "must not be negative"),
        ("-x", "x > 1", {"runs": 0}, "runs must be"),
        ("-x", "x > 1", {"duration": 0}, "duration must be"),
        ("-x", "y > 1", {}, "unknown name"),
        ("t - x", [1], {}, "give `until` as a condition"),
        ("-x", "x > 5", {"duration": 1e9, "runs": 10**5}, "need over"),
    ],
)
def test_bad_requests_are_named(drift, until, options, cause):
    with pytest.raises(ValueError, match=cause):
        passages(model({"x": drift}), [0], until, **{"eps": 0.1, **options})


def test_simulate_follows_a_fast_forcing_and_a_short_pulse():
    forced = tr.simulate(model({"x": "-x + cos(50*t)"}), [0], eps=0, duration=3, frames=7)
    exact = (np.cos(50 * forced.times) + 50 * np.sin(50 * forced.times) - np.exp(-forced.times)) / 2501
    np.testing.assert_allclose(forced.points[0, :, 0], exact, atol=1e-4)
    kicked = tr.simulate(model({"x": "1e3*exp(-((t - 1.3)/1e-3)**2)"}), [0], eps=0, duration=3, frames=2)
    assert kicked.points[0, -1] == pytest.approx([math.sqrt(math.pi)], rel=5e-3)


def test_an_interrupt_stops_a_simulation_and_not_python():
    program = """
import signal
from fusionlib import transitions as tr
def run(duration):
    tr.passage_times(tr.load_system("double_well"), [-1], "x > 0", eps=0.01, duration=duration, jobs=1)
run(1)
signal.signal(signal.SIGALRM, signal.default_int_handler)
for _ in range(3):
    signal.setitimer(signal.ITIMER_REAL, 0.1)
    try:
        run(1e5)
    except KeyboardInterrupt:
        print("stopped")
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "stopped\n" * 3
