# A looser SLA and long work. A burst hits London while Paris has lost most of its consumers.
duration: 50s
rtt: 80ms
services:
  orders: {sla: 6s, work: {mean: 600ms, distribution: lognormal, sigma: 0.5}}
sites:
  london:
    orders: {consumers: 12, prefetch: 2, load: {0s: 12/s, 15s: 75/s, 25s: 12/s}}
  paris:
    orders: {consumers: {0s: 15, 10s: 3, 35s: 15}, prefetch: 2, load: 14/s}
  ohio:
    orders: {consumers: 30, prefetch: 2, load: 18/s}
