site: london
broker: amqp://localhost
fleet_key: ${FLEET_KEY}
services:
  orders: {sla: 3s}
http:
  token: !hunter2 x  # expect: tags are not supported
