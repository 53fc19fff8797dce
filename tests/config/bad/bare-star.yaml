site: london
broker: amqp://localhost
fleet_key: ${FLEET_KEY}
services:
  *.orders: {sla: 3s}  # expect: quote a pattern
