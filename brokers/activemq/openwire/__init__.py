"""ActiveMQ over OpenWire, the protocol of its JMS client."""
