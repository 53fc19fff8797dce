# Paris gets 1.7 times what it can serve, for 24 s.
duration: 40s
rtt: 50ms
services:
  orders: {sla: 4s, work: {mean: 150ms, distribution: lognormal, sigma: 0.7}}
sites:
  london:
    orders: {consumers: 12, prefetch: 2, load: 40/s}
  paris:
    orders: {consumers: 9, prefetch: 2, load: {0s: 35/s, 8s: 102/s, 32s: 35/s}}
  ohio:
    orders: {consumers: 7, prefetch: 2, load: 22/s}
