# Every site is over capacity for about 12 s, each starting a little after the last.
duration: 42s
rtt: 60ms
services:
  orders: {sla: 2500ms, work: {mean: 150ms, distribution: lognormal, sigma: 0.6}}
sites:
  london:
    orders: {consumers: 9, load: {0s: 36/s, 8s: 100/s, 20s: 36/s}}
  paris:
    orders: {consumers: 14, load: {0s: 55/s, 9s: 150/s, 21s: 55/s}}
  ohio:
    orders: {consumers: 11, load: {0s: 44/s, 11s: 90/s, 23s: 44/s}}
