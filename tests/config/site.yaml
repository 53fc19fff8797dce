# Every kind of key, written the way that people write it.
site: zürich
broker:
  url: amqp://shedder:${BROKER_PASSWORD}@localhost/prod
  management: http://localhost:15672/
peers:
  no: amqps://shedder:${BROKER_PASSWORD}@mq.oslo.example/prod
  ohio: {url: "stomp+ssl://mq.ohio.example", cost: 2, max_bandwidth: 20Mbit/s}
  1.10:
    url: failover:(ssl://a.example,ssl://[::1]:61000)?randomize=false
    user: shedder
    password: ${BROKER_PASSWORD}
  zürich: amqps://mq.zurich.example
fleet_key: ["${FLEET_KEY}", "0123456789abcdef0123456789abcdef"]
state: state/
http:
  listen: 8481
history: 7d
defaults:
  max_hops: 1
  max_rate: 90/m
  dead_letters: DLQ.{queue}
services:
  007:
    sla: 1m30s
    sites: [no, 1.10]
    stay_if: {region: no, version: 1.10}
    echo: yes
  billing: &billing {sla: 500ms, queue: billing.in, max_rate: null}
  refunds: {<<: *billing, queue: refunds.in}
  "*": {sla: 1h}
  "orders.*": {sla: 30s}
