site: london
broker: amqp://localhost
fleet_key: ${FLEET_KEY}
services:
  orders: {sla: 3s}
peers: {paris: amqp://u:hunter2${X}@host}  # expect: quote a value that holds ${VAR}
