"""A fleet under virtual time: queues, consumers, links, and the policies that move work."""
