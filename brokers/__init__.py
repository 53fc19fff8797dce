"""One small port in our own words, and one adapter a protocol. No policy."""
