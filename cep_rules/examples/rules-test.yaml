# Run with: shedder rules test rules-test.yaml
rules: rules.yaml

tests:
- name: a slow queue fires after ten seconds, and clears at half the SLA
  site: london
  sla: 30s
  interval: 5s
  series:
    wait{service="orders"}: 1 25 25 25 20 14
  expect:
  - {at: 10s, alert: Slow, firing: []}
  - {at: 15s, alert: Slow, firing: [{site: london, service: orders}]}
  - {at: 20s, alert: Slow, firing: [{site: london, service: orders}]}
  - {at: 25s, alert: Slow, firing: []}

- name: a site refuses work while it deploys
  site: london
  series:
    deploying: _ 1 1 _
  expect:
  - {at: 1s, alert: Deploying, action: refuse, firing: [{site: london}]}
  - {at: 3s, alert: Deploying, firing: []}

- name: a backlog counts only where consumers were lost
  site: london
  series:
    consumers{service="orders"}: 4x9 2
    consumers{service="orders", site="paris"}: 4
    depth{service="orders"}: 0x19 10+10x20
    depth{service="orders", site="paris"}: 0x19 10+10x20
  expect:
  - {at: 15s, alert: CrashThenBacklog, firing: []}
  - {at: 30s, alert: CrashThenBacklog, firing: [{site: london, service: orders}]}

- name: built-in rules can be tested too
  site: london
  series:
    depth{service="orders"}: 0
    depth{service="orders", site="paris"}: 0x9 silent
  expect:
  - {at: 10s, alert: SiteSilent, firing: []}
  - {at: 1m, alert: SiteSilent, firing: [{site: paris}]}
