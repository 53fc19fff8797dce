"""Samples, estimates, echo events and link measurements."""
