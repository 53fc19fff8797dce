"""Shedder against doing nothing and against the brokers' own movers, on the same requests."""
