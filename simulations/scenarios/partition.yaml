# London sheds to Paris, its nearest helper, until their link is cut. Ohio takes over, and the
# parcels that got no receipt are rescued.
duration: 90s
rtt:
  london: {paris: 10ms, ohio: 85ms}
  paris: {ohio: 95ms}
services:
  orders: {sla: 5s, work: 200ms, rescue_after: 10s}
sites:
  london:
    orders: {consumers: 16, load: {0s: 40/s, 10s: 130/s, 75s: 40/s}}
  paris:
    orders: {consumers: 20, load: 30/s}
  ohio:
    orders: {consumers: 20, load: 30/s}
cuts:
- {sites: [london, paris], from: 30s, until: 60s}
