"""The REST API, the probes, the metrics and the pages of one agent."""
