# Sites of unequal size, and a burst that for 4 s is more than all of them can serve.
duration: 50s
rtt: 80ms
services:
  orders: {sla: 3s, work: {mean: 200ms, distribution: lognormal, sigma: 0.5}}
sites:
  london:
    orders: {consumers: 14, load: {0s: 60/s, 10s: 450/s, 14s: 60/s}}
  paris:
    orders: {consumers: 6, load: 12/s}
  ohio:
    orders: {consumers: 30, load: 24/s}
