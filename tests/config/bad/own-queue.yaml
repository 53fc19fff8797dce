site: london
broker: amqp://localhost
fleet_key: ${FLEET_KEY}
services:
  shedder.outbox.main: {sla: 3s}  # expect: Shedder's own
