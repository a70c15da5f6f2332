import pytest

from benchbook._models.engines import BUILT_IN
from benchbook._models.loaders.source import identify
from benchbook._models.prepare.input_options import InputOptions
from benchbook._models.prepare.prepare import prepare
from benchbook._models.quality.task import TaskOptions
from benchbook._models.tune.folder import FolderWriter
from benchbook._models.tune.goal import goal_for
from benchbook._models.tune.trials import Trial, TrialRunner
from benchbook._models.workspace import temporary_workspace


@pytest.fixture
def ship(tmp_path):
    """Write and check tune's folder for an engine, however slow that is on so small a model."""

    def write(model, engine_name):
        engine = BUILT_IN[engine_name]
        with temporary_workspace(timeout=120, threads=1) as workspace:
            options = InputOptions(for_shipping=True)
            prepared = prepare(identify(model), options, [engine.form], workspace)
            runner = TrialRunner(prepared, [0], None, None, workspace)
            trial = Trial(engine_name, engine_name, engine, threads=1)
            runner.write(trial)
            if trial.lossy:
                runner.check(trial, list(range(prepared.reference.count)))
            goal = goal_for(prepared.reference, TaskOptions(), agree=None, keep=None)
            FolderWriter(runner, goal, None).write(trial, tmp_path / "fast")
        return tmp_path / "fast"

    return write
