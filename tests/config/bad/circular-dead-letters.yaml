site: london
broker: amqp://localhost
fleet_key: ${FLEET_KEY}
services:
  orders: {sla: 3s, dead_letters: orders}  # expect: also named in 'dead_letters'
