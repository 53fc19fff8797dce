# London's consumers leave for 25 s, while its producers carry on.
duration: 50s
rtt: 80ms
services:
  orders: {sla: 3s, work: {mean: 200ms, distribution: lognormal, sigma: 0.5}}
sites:
  london:
    orders: {consumers: {0s: 16, 10s: 0, 35s: 16}, load: 56/s}
  paris:
    orders: {consumers: 16, load: 42/s}
  ohio:
    orders: {consumers: 16, load: 42/s}
