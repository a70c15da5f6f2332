"""The kinds of saved results, and where the code for each one lives.

The model commands are built on this package, so their code is named here as ``module:name`` and
imported on use. This table is the only way from ``load`` and ``show`` to that code.
"""

import pkgutil
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Kind:
    #: The dataclass that the file holds.
    record: str
    #: The class that gives such a record its table and its methods.
    result: str
    #: The function that makes the HTML page of a result that ran a model.
    page: str
    #: Whether the result's own text says more than its table, so that ``show`` prints that text.
    prints_itself: bool = False


#: The key is the file's ``format``, without ``benchbook.``.
KINDS = {
    "comparison": Kind(
        record="_core.records:ComparisonRecord",
        result="_report.results:Comparison",
        page="_models.run.page:run_page",
    ),
    "sweep": Kind(
        record="_core.records:SweepRecord",
        result="_report.results:Sweep",
        page="_models.run.page:run_page",
    ),
    "tuning": Kind(
        record="_models.tune.record:TuningRecord",
        result="_models.tune.result:Tuning",
        page="_models.tune.page:tune_page",
        prints_itself=True,
    ),
    "generation": Kind(
        record="_models.generate.record:GenerationRecord",
        result="_models.generate.result:Generation",
        page="_models.generate.page:generation_page",
        prints_itself=True,
    ),
}
#: A funnel's report is a spreadsheet and has no record. This function reads one as a study.
FUNNEL_REPORT_READER = "_models.funnel.as_study:read_as_study"


def imported(name: str) -> Any:
    """Import the class or function that a ``module:name`` text of this table stands for."""
    return pkgutil.resolve_name(f"benchbook.{name}")


def record_types() -> dict[str, type[Any]]:
    """The record's dataclass for each kind, as :func:`files.read` takes them."""
    return {name: imported(kind.record) for name, kind in KINDS.items()}


def as_result(record: object) -> Any:
    """Wrap a record in the result class of its kind."""
    result_names = {imported(kind.record): kind.result for kind in KINDS.values()}
    result_type = imported(result_names[type(record)])
    return result_type(record)
