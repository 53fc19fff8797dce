"""How people reach Shedder: CLI, REST, metrics and dashboard."""
