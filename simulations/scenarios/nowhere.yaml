# Invoices have no consumers at any site. They stay where they are, and the decisions say why.
duration: 50s
rtt: 80ms
services:
  orders: {sla: 3s, work: 200ms}
  invoices: {sla: 3s, work: 200ms}
sites:
  london:
    orders: {consumers: 16, load: 50/s}
    invoices: {consumers: 0, load: 10/s}
  paris:
    orders: {consumers: 16, load: 50/s}
    invoices: {consumers: 0}
  ohio:
    orders: {consumers: 16, load: 50/s}
