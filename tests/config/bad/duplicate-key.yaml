site: london
broker: amqp://localhost
fleet_key: ${FLEET_KEY}
services:
  orders: {sla: 3s}
  orders: {sla: 9s}  # expect: already set on line 5
