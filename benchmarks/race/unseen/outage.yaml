# Ohio's consumers leave for 18 s.
duration: 38s
rtt: 120ms
services:
  orders: {sla: 2500ms, work: {mean: 120ms, distribution: lognormal, sigma: 0.6}}
sites:
  london:
    orders: {consumers: 12, load: 55/s}
  paris:
    orders: {consumers: 8, load: 36/s}
  ohio:
    orders: {consumers: {0s: 9, 12s: 0, 30s: 9}, load: 48/s}
