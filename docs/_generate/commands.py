"""The text of ``docs/commands.md``, from the commands' own options."""

import argparse

from benchbook._cli.main import COMMANDS, add_options

_OPENING = """\
# Commands

This page lists every option of every command. `benchbook COMMAND --help` prints the same.

| Exit status | Meaning |
| --- | --- |
| 0 | The command is done |
| 1 | An output did not match, an engine or a study failed, or a gate tripped |
| 2 | The input was bad, or a file could not be written |
| 70 | benchbook itself has a fault |

With `--json`, standard output holds only JSON.
"""


def page() -> str:
    return "\n".join([_OPENING, *map(_section, COMMANDS)])


def _section(name: str) -> str:
    # argparse's own help would differ between versions of Python, and with the terminal's width.
    parser = argparse.ArgumentParser(add_help=False)
    add_options(parser, name)
    actions = parser._actions
    needed = [_usage(action) for action in actions if action.required or not action.option_strings]
    lines = [
        f"## {name}",
        "",
        str(COMMANDS[name].main.__doc__),
        "",
        "```text",
        " ".join(["benchbook", name, *needed, "[options]"]),
        "```",
        "",
        "| Argument | Meaning |",
        "| --- | --- |",
    ]
    for action in actions:
        lines.append(f"| `{_usage(action, every_spelling=True)}` | {action.help} |")
    return "\n".join(lines) + "\n"


def _usage(action: argparse.Action, every_spelling: bool = False) -> str:
    value = "{" + ",".join(action.choices) + "}" if action.choices else str(action.metavar or "")
    if not action.option_strings:
        return {"+": f"{value}...", "?": f"[{value}]"}.get(str(action.nargs), value)
    flags = action.option_strings if every_spelling else action.option_strings[:1]
    return f"{', '.join(flags)} {value}".strip()
