"""Numbered requests cross between two real sites while links, agents and brokers fail."""
