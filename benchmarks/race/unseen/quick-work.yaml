# A tighter SLA, shorter and more varied work, a prefetch, and two sites that overflow in turn.
duration: 40s
rtt: 80ms
services:
  orders: {sla: 2s, work: {mean: 70ms, distribution: lognormal, sigma: 0.8}}
sites:
  london:
    orders: {consumers: 5, prefetch: 3, load: {0s: 35/s, 6s: 130/s, 18s: 35/s}}
  paris:
    orders: {consumers: 3, prefetch: 3, load: {0s: 15/s, 22s: 110/s, 34s: 15/s}}
  ohio:
    orders: {consumers: 7, prefetch: 3, load: 45/s}
