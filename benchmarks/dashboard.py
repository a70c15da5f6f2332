"""The dashboard's cost at 20,000 rows against 2,000, and its speed in a browser."""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np
import pandas as pd
from _common import report, target
from playwright.sync_api import sync_playwright

from benchbook._models.funnel.columns import STAGES

# A small process starts the command, whose peak would otherwise include this one's memory.
LAUNCH = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)
print(time.perf_counter() - start, 1024 * usage.ru_maxrss)
sys.exit(bool(status))
"""


def write_report(rows, path):
    """Made-up figures, in the report's layout."""
    random = np.random.default_rng(0)
    reached = random.integers(0, len(STAGES) + 3, rows)
    table = pd.DataFrame({"model_name": [f"model-{n}" for n in range(rows)]})
    table["author"], table["task"] = random.integers(50, size=rows), random.integers(9, size=rows)
    table["params"] = (10 ** random.uniform(4, 10, rows)).astype(int)
    for number, stage in enumerate(STAGES):
        table[stage] = reached > number
    table["compiler_error"] = [f"no kernel for node {n}" if n % 3 else "-" for n in range(rows)]
    for device in ("x86", "nvidia", "qnn"):
        table[f"{device}_latency"] = total = random.lognormal(1, 1, rows)
        table[f"{device}_compute_latency"] = total * random.uniform(0.3, 1, rows)
    table.to_csv(path, index=False)


def whole_command(report, page):
    command = [sys.executable, "-m", "benchbook", "dashboard", report, "-o", page]
    return [
        *map(float, subprocess.check_output([sys.executable, "-c", LAUNCH, *command]).split()[-2:])
    ]


with tempfile.TemporaryDirectory() as folder:
    costs = {2000: [], 20000: []}
    for rows in costs:
        write_report(rows, f"{folder}/{rows}.csv")
    for _ in range(9):
        for rows, found in costs.items():
            found.append(whole_command(f"{folder}/{rows}.csv", f"{folder}/{rows}.html"))
    few, many = (np.median(found, axis=0) for found in costs.values())

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        tab, start = browser.new_page(), time.perf_counter()
        tab.goto(f"file://{folder}/20000.html")
        tab.wait_for_selector("#table tbody tr")
        load_s, switches = time.perf_counter() - start, []
        for device in ["nvidia", "qnn", "x86"] * 2:
            start = time.perf_counter()
            tab.select_option("#baseline", device)
            tab.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
            switches.append(time.perf_counter() - start)

seconds, peaks = (many[0], few[0]), (many[1] / 2**20, few[1] / 2**20)
report(
    [
        target(
            "time, 20,000 rows over 2,000",
            many[0] / few[0],
            10,
            None,
            "{:.2f} against {:.2f} s".format(*seconds),
        ),
        target(
            "peak memory, the same",
            many[1] / few[1],
            10,
            None,
            "{:.0f} against {:.0f} MiB".format(*peaks),
        ),
        target("seconds to load 20,000 rows in Chromium", load_s, 3),
        target("seconds to switch its baseline", statistics.median(switches), 1),
    ]
)
