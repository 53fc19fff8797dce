"""What the rule engine costs, in CPU time."""
