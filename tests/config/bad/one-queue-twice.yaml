site: london
broker: amqp://localhost
fleet_key: ${FLEET_KEY}
services:
  orders: {sla: 3s}
  again: {sla: 3s, queue: orders}  # expect: 'orders' already has this queue
