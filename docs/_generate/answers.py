"""The README's table of the studies, with the answers of a recorded build."""

import ast
import json
from pathlib import Path

from benchbook._report.tables import markdown
from benchbook._site import findings, order

_START = "<!-- answers: written by nox -s generate_docs -->\n"
_END = "<!-- end of answers -->\n"


def readme(root: Path) -> str:
    before, _, rest = (root / "README.md").read_text("utf-8").partition(_START)
    _, _, after = rest.partition(_END)
    return before + _START + _table(root / "examples") + _END + after


def _table(examples: Path) -> str:
    """The answers are those of the record that was made last."""
    paths = findings.recorded_results(examples)
    records = [json.loads(Path(path).read_text("utf-8"))["studies"] for path in paths]
    latest = max(records, key=lambda studies: studies[0]["measured_at"])
    by_name = {study["name"]: study for study in latest}
    machine = latest[0]["machines"][0]
    gpu = ", ".join(machine["gpus"]) or "no GPU"
    lines = [
        f"These answers were measured on {latest[0]['measured_at'][:10]} "
        f"({machine['cpu']}, {machine['cores']} cores, {gpu}).",
        "Yours may differ. The site gives each answer with its figures and their intervals.",
        "",
        "| Study | Answer |",
        "| --- | --- |",
    ]
    for path in order.listed(examples):
        script = examples / path
        docstring = ast.get_docstring(ast.parse(script.read_text("utf-8"))) or ""
        question = markdown(docstring.splitlines()[0])
        answer = _short_answer(script, by_name.get(findings.study_name(script)))
        lines.append(f"| [{question}](examples/{path}) | {answer} |")
    return "\n".join(lines) + "\n"


def _short_answer(script: Path, study: dict[str, str] | None) -> str:
    """The finding's first sentence, which answers the title."""
    if study is None:
        return "Not recorded yet"
    first_sentence = study["finding"].partition(". ")[0].removesuffix(".")
    if study["script_digest"] != findings.script_digest(script):
        return f"{markdown(first_sentence)} (the study has changed since)"
    return markdown(first_sentence)
