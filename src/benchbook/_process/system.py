"""What processes need from the operating system. ``posix`` and ``windows`` each provide it all.

``ProcessTree(command, ...)``
    A child ``process`` and its descendants, to ``wait`` for, ``interrupt``, ``suspend`` and
    ``resume``. They end on ``close``, or when this process does.
``handle_of(connection)``, ``connect(handle)``
    The two sides of handing a connection to a child.
``detached(command)``
    A child that outlives this process, and whose input closes when this process ends.
``cause_of_death(status)``
    What killed a process, or None if it chose to exit.
``peak_memory()``, ``restart_peak_memory()``
    The most resident memory that this process has held, in bytes, and whether the count
    could be started again.
``lock_machine()``
    A descriptor that keeps every other caller on this machine out until it is closed. It raises
    ``BlockingIOError`` if another has one.
``STOP_SIGNALS``, ``INTERRUPT``
    The signals that ask a program to end, and the one that an interrupted process tree gets.
"""

import sys

if sys.platform == "win32":
    from benchbook._process.windows import *  # noqa: F403
else:
    from benchbook._process.posix import *  # noqa: F403
