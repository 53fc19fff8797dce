"""Three sites and one spike, played twice at once: with agents, and without."""
