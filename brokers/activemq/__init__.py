"""ActiveMQ Classic: one broker adapter, over a session in either of two protocols."""
