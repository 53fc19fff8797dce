"""The rule language, its windows and patterns, and the built-in rules."""
