"""A file that cannot be written costs no measurement."""

import json
import os
import sys

import pytest

import benchbook as bb

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
QUICK = ("--engines", "ort", "--budget", 0.05, "--processes", 1)


@pytest.mark.parametrize("full", ["page.html", "run.json"])
def test_run_shows_its_result_and_writes_its_other_file(command, dense, tmp_path, full):
    page = tmp_path / "page.html"
    saved = tmp_path / "run.json"
    (tmp_path / full).symlink_to("/dev/full")
    status, out, err = command("run", dense, *QUICK, "--html", page, "-o", saved, "--json")
    assert (status, json.loads(out)[0]["status"]) == (2, "ok")
    assert err == f"benchbook run: error: cannot write {tmp_path / full}: No space left on device\n"
    if full == page.name:
        assert bb.load(saved).table["status"][0] == "ok"
    else:
        assert page.stat().st_size


def test_the_funnel_prints_the_report_that_it_cannot_write(command, write_model, tmp_path):
    # It stops at an early stage, which gives it a row without the wait for its timing.
    model = write_model("(float[1] x) => (float[1] y) { y = custom.Unknown(x) }")
    report = tmp_path / "report.csv"
    report.symlink_to("/dev/full")
    status, out, err = command("funnel", model, "-o", report)
    assert status == 2
    assert f"cannot write {report}" in err
    assert "model_name," in out
    assert "Wrote" not in out


def test_a_sweep_goes_on_when_its_store_is_lost(tmp_path):
    def study(n, store=str(tmp_path / "store")):
        if n == 0:
            os.rename(store, f"{store}.moved")
            os.symlink("/dev/full", store)
        return {"double": 2 * n}

    with pytest.warns(bb.ResultWarning, match="cannot write"):
        result = bb.sweep(study, bb.grid(n=[0, 1]), store=tmp_path / "store")
    assert list(result.table["double"]) == [0, 2]
