site: london
broker: amqp://u:${UNSET}@localhost  # expect: UNSET is not set
fleet_key: hunter2  # expect: 32 characters
http:
  token: hunter2  # expect: 16 characters
  listen: everywhere  # expect: expected HOST:PORT
services:
  orders: {sla: 3s}
