"""Child processes on Linux, macOS and Windows. ``system`` holds all that differs among them."""
