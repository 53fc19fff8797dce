"""A backlog crosses one WAN link, by a drain and by the broker's own mover."""
