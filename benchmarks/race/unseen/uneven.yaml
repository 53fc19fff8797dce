# For 6 s the smallest site gets more than the whole fleet can serve.
duration: 38s
rtt: 100ms
services:
  orders: {sla: 4s, work: {mean: 300ms, distribution: lognormal, sigma: 0.6}}
sites:
  london:
    orders: {consumers: 27, prefetch: 2, load: 30/s}
  paris:
    orders: {consumers: 9, prefetch: 2, load: {0s: 18/s, 13s: 260/s, 19s: 18/s}}
  ohio:
    orders: {consumers: 15, prefetch: 2, load: 20/s}
