# London is drained first, and then its consumers are stopped for two minutes.
duration: 5m
rtt: 80ms
services:
  orders: {sla: 10s, work: 200ms}
sites:
  london:
    orders: {consumers: {0s: 10, 90s: 0, 210s: 10}, load: 35/s}
  paris:
    orders: {consumers: 12, load: 30/s}
  ohio:
    orders: {consumers: 12, load: 30/s}
drains:
- {site: london, from: 60s, until: 220s}
