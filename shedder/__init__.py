"""Asks, grants, throttles, drains and state; the pure step; the agent that wires the loop."""
