"""Print a benchmark's figures beside their targets."""

import pandas as pd

import benchbook as bb
from benchbook import page


def target(what, measured, at_most=None, at_least=None, detail=""):
    met = measured <= at_most if at_least is None else measured >= at_least
    return {
        "what": what,
        "measured": measured,
        "target": f"at most {at_most}" if at_least is None else f"at least {at_least}",
        "outcome": "met" if met else "MISSED",
        "detail": detail,
    }


def report(rows):
    page.show(pd.DataFrame(rows), str(bb.machine()))
