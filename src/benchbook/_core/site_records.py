"""What a site's ``results.json`` holds: each study's finding and tables, with no raw samples."""

from dataclasses import dataclass, field
from typing import Any

from benchbook._core.machine import Machine


@dataclass(frozen=True)
class TableRecord:
    """A table as a page showed it. Each cell is a number, a text or null."""

    rows: list[dict[str, Any]]
    #: The columns that name a row.
    keys: list[str]
    #: The model, where the rows are engines that ran one.
    model: str | None = None
    notes: list[str] = field(default_factory=list)
    #: The sizes that a model was given, and the threads, where all rows had the same.
    inputs: str | None = None
    threads: int | None = None
    #: A hash of the model's content and of its inputs, if they are known.
    digest: str | None = None

    def __post_init__(self) -> None:
        for row in self.rows:
            for name, value in row.items():
                if not _fits_a_cell(value):
                    raise ValueError(f"the column {name[:40]!r} cannot hold {str(value)[:40]}")


@dataclass(frozen=True)
class StudyRecord:
    """What one study's page showed."""

    #: Its script's name, without ``plot_``. A result that was saved alone has none.
    name: str
    title: str
    finding: str
    machines: list[Machine]
    measured_at: str | None
    tables: list[TableRecord]
    #: Whether it ran at the small sizes of a quick build.
    quick: bool = False
    #: Whether other work took enough of the CPUs to change its results.
    busy: bool = False
    #: A hash of the script that ran. A result that was saved alone has none, nor has an old site.
    script_digest: str | None = None


@dataclass(frozen=True)
class SiteRecord:
    studies: list[StudyRecord]


def _fits_a_cell(value: object) -> bool:
    if isinstance(value, int):
        return abs(value) < 2**63
    return not isinstance(value, dict | tuple)
