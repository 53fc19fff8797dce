"""Asks, grants and throttles, with no I/O and no clock. Start at `controller.py`."""
