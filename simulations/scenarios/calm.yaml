# Every site is near 80% of its capacity. Queues come and go, and nothing needs to move.
duration: 50s
rtt: 80ms
services:
  orders: {sla: 3s, work: {mean: 200ms, distribution: lognormal, sigma: 0.5}}
sites:
  london:
    orders: {consumers: 16, load: 64/s}
  paris:
    orders: {consumers: 16, load: 64/s}
  ohio:
    orders: {consumers: 16, load: 64/s}
