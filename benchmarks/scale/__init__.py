"""One real agent in a large estate: `sites`, `idle` and `features`."""
