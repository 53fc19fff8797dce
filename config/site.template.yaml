# One site of a Shedder fleet. `shedder check` validates this file, and `shedder doctor` checks it
# against the brokers. The secrets that it names are in $env_file.

site: $site

broker:
$broker

# The other sites' brokers. Each of those sites lists this one in turn.
peers:
#  paris: $scheme://shedder:$${BROKER_PASSWORD}@mq.paris.example

# Seals what the sites send each other. It is the same at every site.
fleet_key: $${FLEET_KEY}

state: state/

http:
  listen: 127.0.0.1:8480

defaults:
  # observe decides, explains and records, but moves nothing. When `shedder report` convinces
  # you, change it to act: here for every service, or below for one.
  mode: observe
  # The longest that a request may wait for a consumer.
  sla: $sla

# A queue's name, or a pattern such as "orders.*", with any keys that differ from the defaults:
#   orders: {sla: 5s, mode: act}
services:
$services
