# These extend the built-in rules; `shedder rules list` shows them all.
# The agent reloads this file when it is saved. Try an edit first with `shedder rules check`.

vars:
  slow: 0.8

# Values that you send with POST /v1/events.
events: [deploying]

rules:
- alert: Slow
  expr: wait > $slow * sla
  for: 10s
  clear: wait < 0.5 * sla

# Take on no other site's work during a deployment.
- alert: Deploying
  expr: deploying == 1
  action: refuse

- alert: CrashThenBacklog
  sequence:
  - delta(consumers[30s]) < 0
  - deriv(depth[30s]) > 0
  within: 2m
