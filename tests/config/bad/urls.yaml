site: london
broker: amqp://localhost
fleet_key: ${FLEET_KEY}
services:
  orders: {sla: 3s}
peers:
  a: ampq://u:hunter2@host  # expect: did you mean 'amqp://'?
  b: amqp://u:hunter2@host:99999  # expect: port up to 65535
  c: amqp://u:hunter2@host?heartbeat=1  # expect: options after ?
  d: [amqp://x, amqps://y]  # expect: the same scheme
  e: {url: 'tcp://x', max_bandwidth: 20}  # expect: with its unit
  f: {url: 'amqp://x', management: 'http://u:hunter2@x'}  # expect: leave the login out
  g: u:hunter2@host  # expect: expected a URL
  h i: amqp://x  # expect: expected a name
advertise: amqps://u:hunter2@host  # expect: leave the login out
state: postgres://u:hunter2@host  # expect: expected a folder
