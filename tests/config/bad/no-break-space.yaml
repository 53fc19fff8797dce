site: london
broker: amqp://localhost  # expect: no-break spaces
