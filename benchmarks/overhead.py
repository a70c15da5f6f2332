"""What benchbook itself costs: the import, an empty point, and resuming a sweep."""

import statistics
import subprocess
import sys
import tempfile
import time
from unittest import mock

from _common import report, target

import benchbook as bb


def seconds(**calls):
    """Median times, taken in turn."""
    times = {name: [] for name in calls}
    for _ in range(15):
        for name, call in calls.items():
            start = time.perf_counter()
            call()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(values) for name, values in times.items()}


def python(code):
    return lambda: subprocess.run([sys.executable, "-c", code], check=True)


def nothing(n):
    return {}


cost = seconds(
    numpy=python("import numpy"),
    ours=python("import benchbook"),
    point=lambda: bb.sweep(nothing, bb.grid(n=[0])),
)
with tempfile.TemporaryDirectory() as store:
    bb.sweep(nothing, bb.grid(n=range(2000)), store)
    with mock.patch("subprocess.Popen", wraps=subprocess.Popen) as popen:
        resume = seconds(
            few=lambda: bb.sweep(nothing, bb.grid(n=range(200)), store).table,
            many=lambda: bb.sweep(nothing, bb.grid(n=range(2000)), store).table,
        )


def pair(ours, theirs):
    return f"{1000 * ours:.0f} against {1000 * theirs:.0f} ms"


imports, points = (cost["ours"], cost["numpy"]), (cost["point"], cost["numpy"])
resumes = (resume["many"], resume["few"])
report(
    [
        target(
            "import, ms beyond numpy's", 1000 * (imports[0] - imports[1]), 50, None, pair(*imports)
        ),
        target(
            "an empty point, over importing numpy", points[0] / points[1], 2, None, pair(*points)
        ),
        target(
            "resuming 2,000 points, over 200", resumes[0] / resumes[1], 12, None, pair(*resumes)
        ),
        target("processes started by a resume", popen.call_count, 0),
    ]
)
