site: london
broker: amqp://localhost
fleet_key: ${FLEET_KEY}
services:
  orders:  # expect: services.orders.sla: is required
  refunds:
    sla:  # expect: needs a value
