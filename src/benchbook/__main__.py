"""``python -m benchbook``."""

from benchbook._cli import main

raise SystemExit(main())
