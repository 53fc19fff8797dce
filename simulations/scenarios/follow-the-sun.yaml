# A day in an hour. Each site's peak is more than it can serve, while the others are quiet.
duration: 1h
rtt:
  tokyo: {london: 210ms, ohio: 155ms}
  london: {ohio: 85ms}
services:
  orders: {sla: 30s, work: 500ms}
sites:
  tokyo:
    orders: {consumers: 10, load: {0m: 14/s, 4m: 28/s, 16m: 14/s, 22m: 5/s}}
  london:
    orders: {consumers: 10, load: {0m: 5/s, 18m: 14/s, 24m: 28/s, 36m: 14/s, 42m: 5/s}}
  ohio:
    orders: {consumers: 10, load: {0m: 5/s, 38m: 14/s, 44m: 28/s, 56m: 14/s}}
