"""Run the command line as ``python -m benchbook``."""

from benchbook._cli.main import main

raise SystemExit(main())
