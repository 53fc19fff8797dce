# Every site is over capacity for 15 s. Moving work helps little, and can make it worse.
duration: 50s
rtt: 80ms
services:
  orders: {sla: 3s, work: {mean: 200ms, distribution: lognormal, sigma: 0.5}}
sites:
  london:
    orders: {consumers: 16, load: {0s: 56/s, 10s: 152/s, 25s: 56/s}}
  paris:
    orders: {consumers: 16, load: {0s: 56/s, 10s: 120/s, 25s: 56/s}}
  ohio:
    orders: {consumers: 16, load: {0s: 56/s, 10s: 84/s, 25s: 56/s}}
