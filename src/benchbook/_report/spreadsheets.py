"""Write a table as CSV or xlsx, so that text stays text when a spreadsheet opens it."""

import io
import re
from typing import Any

import pandas as pd

from benchbook._core.privacy import redacted

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def as_csv(table: pd.DataFrame, missing: str = "") -> bytes:
    """The table as a CSV file, with ``missing`` in each cell that has no value."""
    table = table.rename(columns=_csv_cell)
    for name in table.select_dtypes(exclude=["number", "bool"]):
        table[name] = table[name].map(_csv_cell)
    return table.to_csv(index=False, na_rep=missing).encode()


def as_xlsx(table: pd.DataFrame) -> bytes:
    """The table as a workbook with one sheet, whose headings stay in view."""
    table = table.astype(object).map(_xlsx_cell)
    table = table.rename(columns=_xlsx_cell)
    buffer = io.BytesIO()
    with pd.ExcelWriter(buffer, engine="openpyxl") as workbook:
        table.to_excel(workbook, sheet_name="results", index=False, freeze_panes=(1, 0))
        for row in workbook.sheets["results"].iter_rows():
            for cell in row:
                if cell.data_type in ("f", "e"):  # openpyxl took the text for a formula or error.
                    cell.data_type = "s"
    return buffer.getvalue()


def _csv_cell(value: object) -> object:
    """A text without private paths, and after an apostrophe if it would be read as a formula."""
    if not isinstance(value, str):
        return value
    if _FORMULA.match(value):
        return f"'{redacted(value)}"
    return redacted(value)


def _xlsx_cell(value: Any) -> Any:
    """The value itself, unless its text has private paths or characters that XML forbids."""
    text = str(value)
    cleaned = redacted(_NOT_IN_XML.sub(" ", text))
    return value if cleaned == text else cleaned
