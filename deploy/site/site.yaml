site: london
broker:
  url: amqps://shedder:${BROKER_PASSWORD}@mq.london.example/prod
  management: https://mq.london.example:15671
peers:
  paris: amqps://shedder:${BROKER_PASSWORD}@mq.paris.example/prod
fleet_key: ${FLEET_KEY}
state: /var/lib/shedder
http:
  listen: 0.0.0.0:8480   # inside the container; compose publishes it on loopback only
log: {format: json}
services:
  orders: {sla: 30s, mode: observe}
