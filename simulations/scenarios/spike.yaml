# London gets nearly twice what it can serve, for 30 s. The others are under half full.
duration: 50s
rtt: 80ms
services:
  orders: {sla: 3s, work: {mean: 200ms, distribution: lognormal, sigma: 0.5}}
sites:
  london:
    orders: {consumers: 16, load: {0s: 40/s, 10s: 152/s, 40s: 40/s}}
  paris:
    orders: {consumers: 16, load: 33/s}
  ohio:
    orders: {consumers: 16, load: 33/s}
