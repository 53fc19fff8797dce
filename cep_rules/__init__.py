"""The rule language, its windows and patterns, the built-in rules, and rule tests."""

from cep_rules.engine import Engine
from cep_rules.rules import EXAMPLES, Rule, Rules, load_rules

__all__ = ["EXAMPLES", "Engine", "Rule", "Rules", "load_rules"]
