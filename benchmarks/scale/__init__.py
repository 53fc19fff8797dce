"""Real agents in a large estate: `sites`, `idle`, `features` and `links`."""
