"""Virtual time, scenarios, traces, rival policies, and the demo's fleet and load."""
