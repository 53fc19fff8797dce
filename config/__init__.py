"""What operators write: typed settings, durations and rates, errors with file and line."""
