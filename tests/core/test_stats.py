import numpy as np
import pytest
import scipy.signal
import scipy.stats
from hypothesis import example, given
from hypothesis import strategies as st

from benchbook._core import stats

pairs = st.lists(st.tuples(st.floats(1e-7, 10), st.floats(1e-7, 10)), min_size=6, max_size=60)


@given(st.integers(12, 50_000), st.floats(0.001, 0.05))
@example(6, 0.05)
def test_the_interval_is_the_narrowest_that_the_sign_test_allows(count, risk):
    median, low, high = stats.median_interval(np.arange(count), risk)
    assert median == (count - 1) / 2
    assert high == count - 1 - low
    below_median = scipy.stats.binom(count, 0.5)
    assert below_median.cdf(low) <= risk / 2 < below_median.cdf(low + 1)


@pytest.mark.parametrize("count", [6, 7, 10, 20])
def test_the_fewest_rounds_that_a_risk_allows_give_their_whole_range(count):
    risk = 2 / 2**count
    assert stats.median_interval(range(count), risk)[1:] == (0, count - 1)


def test_five_rounds_give_no_interval():
    with pytest.raises(ValueError, match="needs 6 rounds"):
        stats.median_interval([1, 2, 3, 4, 5])


@pytest.mark.parametrize("risk", [0.05, 0.001])
def test_processes_that_differ_get_a_t_interval_on_their_medians(risk):
    log_medians = [0.0, 0.1, 0.3]
    by_process = [np.full(10, np.exp(log_median)) for log_median in log_medians]
    expected = scipy.stats.ttest_1samp(log_medians, 0).confidence_interval(1 - risk)
    assert np.log(stats.typical(by_process, risk)[1:]) == pytest.approx(tuple(expected))


@given(pairs)
def test_swapping_the_candidates_inverts_the_speedup(rounds):
    a, b = zip(*rounds, strict=True)
    there, back = stats.speedup([a], [b]), stats.speedup([b], [a])
    assert there.low <= there.value <= there.high
    assert there == pytest.approx((1 / back.value, 1 / back.high, 1 / back.low))


@given(pairs)
def test_drift_that_a_round_shares_cancels(rounds):
    drift = [a for a, _ in rounds]
    assert stats.speedup([[3 * d for d in drift]], [drift]) == pytest.approx((3, 3, 3))


@pytest.mark.parametrize(("processes", "spread"), [(1, 0), (3, 0.05), (8, 0.05)])
def test_the_interval_holds_the_true_ratio_under_bursts_and_process_spread(processes, spread):
    random = np.random.default_rng(0)

    def times(scale):
        process_effects = random.normal(0, spread, (processes, 1))
        bursts = 1 + 4 * (random.random((processes, 20)) < 0.1)
        noise = random.normal(0, 0.02, (processes, 20))
        return (scale * np.exp(process_effects + noise) * bursts).tolist()

    intervals = [stats.speedup(times(1.03), times(1)) for _ in range(4000)]
    assert sum(low <= 1.03 <= high for _, low, high in intervals) >= 0.94 * 4000


@pytest.mark.parametrize(
    ("low", "high", "verdict"),
    [
        (1.011, 1.5, "faster"),
        (0.5, 0.989, "slower"),
        (0.991, 1.009, "same"),
        (1.005, 1.5, "inconclusive"),
        (0.9, 1.1, "inconclusive"),
    ],
)
def test_a_verdict_needs_the_whole_interval(low, high, verdict):
    assert stats.verdict(stats.Interval((low + high) / 2, low, high)) == verdict


def test_a_percentile_needs_samples_beyond_it():
    assert stats.percentile(range(1, 501), 99) == 495
    assert stats.percentile(range(499), 99) is None


@given(st.lists(st.tuples(*[st.floats(1e-7, 10)] * 3), min_size=6, max_size=40))
def test_times_divide_to_the_speedups_and_lie_in_their_intervals(rounds):
    candidates = [[list(times)] for times in zip(*rounds, strict=True)]
    fitted = stats.times(candidates)
    for own, time in zip(candidates, fitted, strict=True):
        assert time.low <= time.value <= time.high
        assert fitted[0].value / time.value == pytest.approx(
            stats.speedup(candidates[0], own).value
        )


@pytest.mark.parametrize("carried", [0, 0.65, 0.9])
@pytest.mark.parametrize("rounds", [30, 300])
def test_a_times_interval_holds_under_drift_without_being_useless(carried, rounds):
    shocks = np.random.default_rng(0).normal(0, 0.05 * (1 - carried**2) ** 0.5, (300, 100 + rounds))
    series = np.exp(scipy.signal.lfilter([1], [1, -carried], shocks))[:, 100:]
    _, low, high = np.transpose([stats.times([[times]])[0] for times in series])
    assert np.mean((low <= 1) & (high >= 1)) >= 0.9
    error = np.log(np.median(series, axis=1)).std()
    assert np.median(np.log(high / low)) < 8 * error


@pytest.mark.parametrize("count", [3, 9, 10, 25, 60])
def test_the_trimmed_mean_and_its_error_give_yuens_test(count):
    a, b = np.random.default_rng(count).standard_t(2, (2, count))
    mean_a, spread_a, _ = stats.trimmed(a.tolist())
    mean_b, spread_b, _ = stats.trimmed(b.tolist())
    t = (mean_a - mean_b) / np.hypot(spread_a, spread_b) * count**0.5
    assert t == pytest.approx(scipy.stats.ttest_ind(a, b, equal_var=False, trim=0.1).statistic)


def test_a_burst_that_fills_one_of_many_processes_does_not_hide_a_slowdown():
    ratios = np.random.default_rng(0).lognormal(-0.03, 0.03, (15, 30)).tolist()
    assert stats.verdict(stats.typical([[1.5, 1.4, 1.6], *ratios])) == "slower"


@pytest.mark.parametrize("load", [0.3, 0.6, 0.9])
def test_a_quantiles_interval_holds_the_steady_state_of_a_queue(load):
    def waits(*shape):
        gaps = np.random.default_rng(0).exponential(1 / load, shape)
        latencies = np.ones_like(gaps)
        for n in range(1, len(gaps)):
            latencies[n] = np.maximum(latencies[n - 1] - gaps[n], 0) + 1
        return latencies

    truth = np.quantile(waits(20_000, 100)[2000:], 0.99)
    requests = max(50, round(stats.requests_to_settle(load)))
    trials = waits(requests, 200, 10).transpose(1, 2, 0)  # Trials × rounds × requests.
    intervals = [stats.quantile(rounds, 0.99) for rounds in trials]
    assert np.mean([low <= truth <= high for _, low, high in intervals]) >= 0.9
