site: london
broker: amqp://localhost
fleet_key: ${FLEET_KEY}
peer: {}  # expect: peer: unknown key; did you mean 'peers'?
defaults:
  max_hop: 1  # expect: did you mean 'max_hops'?
services:
  orders:
    sal: 3s  # expect: services.orders.sal: unknown key; did you mean 'sla'?
