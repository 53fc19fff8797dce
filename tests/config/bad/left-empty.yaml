site: london
broker: amqp://localhost
fleet_key: ${FLEET_KEY}
peers:
defaults: {sla: 3s, mode: observe, sites: [london]}
services:
  orders:
    mode:  # expect: needs a value
    sites:  # expect: needs a value
    # - paris
