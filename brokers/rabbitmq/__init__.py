"""RabbitMQ over AMQP 0-9-1, with figures from its management API."""
