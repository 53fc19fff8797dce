"""The rule language, its windows and patterns, the built-in rules, and rule tests."""

from cep_rules.engine import Engine
from cep_rules.rules import Rule, Rules, load_rules

__all__ = ["Engine", "Rule", "Rules", "load_rules"]
