site: london
broker: amqp://localhost
fleet_key: ${FLEET_KEY}
services:
  orders: {sla: 3s}
rules: absent.yaml  # expect: No such file
peers:
  paris:
    url: amqp://x
    tls: {ca: files.yaml}  # expect: no effect on a plain URL
