"""The running study's name, on its way from Sphinx's process to the command's progress lines."""

import subprocess
import sys

from benchbook._core.log import current_stage, stage
from benchbook._site import log_relay

ANNOUNCE = """
import pathlib, sys
from benchbook._site import log_relay

log_relay.send_to(pathlib.Path(sys.argv[1]))
log_relay.announce(sys.argv[2] or None)
"""


def test_the_current_stage_names_a_study_for_as_long_as_it_runs(tmp_path, eventually):
    log_file = tmp_path / "log"

    def announce(study):
        subprocess.run([sys.executable, "-c", ANNOUNCE, log_file, study], check=True)

    with stage("building the site"), log_relay.receiving(log_file):
        announce("plot_a.py")
        eventually(lambda: current_stage() == "running plot_a.py")
        announce("")
        eventually(lambda: current_stage() == "building the site")
        announce("plot_that_crashes.py")
    assert current_stage() == "working"
