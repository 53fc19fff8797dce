"""The rule variables that steer the planner."""

from typing import NamedTuple


class Limits(NamedTuple):
    """Each is in SLAs. cep_rules/builtin.yaml says what they mean."""

    keep: float
    near: float
    fill: float
    refill: float
    late: float
    lull: float
