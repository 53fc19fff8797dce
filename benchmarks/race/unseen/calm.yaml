# Four sites of different sizes, each about three quarters full.
duration: 35s
rtt: 120ms
services:
  orders: {sla: 2s, work: {mean: 100ms, distribution: lognormal, sigma: 0.7}}
sites:
  london:
    orders: {consumers: 10, prefetch: 2, load: 78/s}
  paris:
    orders: {consumers: 6, prefetch: 2, load: 44/s}
  ohio:
    orders: {consumers: 8, prefetch: 2, load: 60/s}
  tokyo:
    orders: {consumers: 5, prefetch: 2, load: 36/s}
