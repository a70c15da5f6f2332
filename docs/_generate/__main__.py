"""Write the documents that come from the code. With ``--check``, fail if one is out of date."""

import sys
from pathlib import Path

import answers
import api
import commands

ROOT = Path(__file__).parents[2]
texts = {
    "docs/commands.md": commands.page(),
    "docs/api.md": api.page(),
    "README.md": answers.readme(ROOT),
}
outdated = [name for name, text in texts.items() if (ROOT / name).read_text("utf-8") != text]
if outdated and "--check" in sys.argv:
    sys.exit(f"Out of date: {', '.join(outdated)}. Run nox -s generate_docs.")
for name in outdated:
    (ROOT / name).write_text(texts[name], "utf-8", newline="\n")
