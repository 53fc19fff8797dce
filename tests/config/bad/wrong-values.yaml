site: london
broker: amqp://localhost
fleet_key: ${FLEET_KEY}
services:
  orders:
    sla: soon  # expect: expected a duration
    mode: off  # expect: expected 'act' or 'observe'
    max_hops: two  # expect: expected a whole number
    max_rate: 5/fortnight  # expect: expected a rate
    echo: maybe  # expect: expected true or false
    rescue_after: 0s  # expect: must be above 0
    stay_if: eu  # expect: expected keys and values
