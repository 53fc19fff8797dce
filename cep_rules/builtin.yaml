# The rules that every agent starts with. In your own rules file, set any of these vars, give a
# rule the same name to replace it, or list it under `disable`.

vars:
  # Shares of the SLA.
  high: 0.35        # a wait above this, in a queue that keeps growing, is a breach in sight
  low: 0.2          # the danger is over below this
  keep: 0.5         # meanwhile, home keeps what it can serve within this
  keep_stretch: 0.3 # and up to this much more, while helpers keep up with ease
  near: 0.9         # a wait above this is a danger even if the queue has stopped growing
  near_keep: 0.85   # and then home keeps what it can serve within this
  fill: 0.85        # a helper grants what would be served within this, all waits counted
  refill: 0.3       # deferred, expired and replayed requests come home up to this wait
  late: 0.7         # with `when_late: defer`, requests older than this step aside
  lull: 5           # this long after the last one did, a site still overloaded sends them away
  gone: 0.1         # with no consumers, ask for help at this wait
  gone_keep: 0.3    # and send the requests that have waited longer than this
  gone_stretch: 0.4 # or up to this much longer, while helpers keep up with ease
  stuck: 0.3        # the wait to put up with when consumers serve nothing
  echo_high: 0.8    # an echo event slower than this is late

  easing: 0.9       # a queue is shrinking once arrivals are below this share of service
  trend: 5s         # the window in which a rising wait is judged
  ahead: 5s         # and how far it is carried forward
  stuck_for: 6s     # longer than a broker's rates may lag
  storm_rate: 1     # redeliveries a second that may be a storm
  storm_ratio: 1    # redeliveries for each request served that are one
  storm_for: 10s    # a crashed consumer hands back its prefetch once; a storm goes on
  hot_sites: 0.5    # the share of late sites above which the fleet is hot
  real_room: 1      # requests that some site must have room for, to shed even then
  no_room_for: 5s   # a helper that is kept full has room only now and then
  missed: 4         # reports that a silent site has missed
  silent: 5s        # and the least time without one
  echo_window: 10s  # how long an unanswered echo event counts
  echo_breaches: 1  # and how many it takes

rules:
- alert: BreachInSight
  expr: >-
    wait > $high * sla and consumers > 0
    and (arrival_rate > service_rate or predict_linear(wait[$trend], $ahead) > sla)
    unless arrival_rate < $easing * service_rate
  clear: wait < $low * sla or arrival_rate < $easing * service_rate
  action: shed
  keep: $keep
  stretch: $keep_stretch

- alert: WaitNearSla
  expr: wait > $near * sla
  clear: wait < $keep * sla
  action: shed
  keep: $near_keep

- alert: ConsumersGone
  expr: consumers == 0 and depth > 0 and wait > $gone * sla
  clear: consumers > 0 or depth == 0
  action: shed
  keep: $gone_keep
  stretch: $gone_stretch

# No `keep`: the capacity that these consumers once had says nothing now.
- alert: ConsumersStuck
  expr: wait > $stuck * sla and service_rate == 0 and consumers > 0 and depth > 0
  for: $stuck_for
  clear: service_rate > 0 or consumers == 0 or depth == 0
  action: shed

# Requests that crash consumers here would crash them everywhere.
- alert: RedeliveryStorm
  expr: >-
    redelivery_rate > $storm_rate
    and redelivery_rate > $storm_ratio * service_rate
    and consumers > 0
  for: $storm_for
  action: hold

- alert: FleetHot
  expr: >-
    avg by (service) (wait > bool sla) > $hot_sites
    and count by (service) (wait) > 1
    unless max by (service) (room) >= $real_room
  for: $no_room_for
  action: hold

- alert: SiteSilent
  expr: silence > $silent and missed_reports > $missed

- alert: BrokerAlarm
  expr: broker_alarm == 1
  action: refuse

# No `keep`: echo events see delays that the queue's figures do not.
- alert: EchoLate
  expr: >-
    echo_latency > $echo_high * sla
    or sum_over_time(echo_breach[$echo_window]) >= $echo_breaches
  action: shed
