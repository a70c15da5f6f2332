"""Write a table as CSV or xlsx, so that text stays text when a spreadsheet opens it."""

import io
import re
from typing import Any

import pandas as pd

from benchbook._core.privacy import redacted

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def as_csv(table: pd.DataFrame, missing: str = "") -> bytes:
    def guarded(value: object) -> object:
        if not isinstance(value, str):
            return value
        return f"'{redacted(value)}" if _FORMULA.match(value) else redacted(value)

    table = table.rename(columns=guarded)
    for name in table.select_dtypes(exclude=["number", "bool"]):
        table[name] = table[name].map(guarded)
    return table.to_csv(index=False, na_rep=missing).encode()


def as_xlsx(table: pd.DataFrame) -> bytes:
    buffer = io.BytesIO()
    with pd.ExcelWriter(buffer, engine="openpyxl") as writer:
        table.astype(object).map(_printable).rename(columns=_printable).to_excel(
            writer, sheet_name="results", index=False, freeze_panes=(1, 0)
        )
        for row in writer.sheets["results"].iter_rows():
            for cell in row:
                if cell.data_type in ("f", "e"):  # openpyxl took the text for a formula or error.
                    cell.data_type = "s"
    return buffer.getvalue()


def _printable(value: Any) -> Any:
    text = redacted(_NOT_IN_XML.sub(" ", str(value)))
    return value if text == str(value) else text
