groups:
  - name: shedder
    rules:
      - alert: ShedderAgentDown
        expr: up{job="shedder"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The agent at {{ $labels.instance }} does not answer."
          description: "Nothing moves to or from its site, and requests in its outbox wait for its next run."
      - alert: ShedderStalled
        expr: shedder_stalled == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The agent at {{ $labels.site }} has stalled."
          description: "Read its log, then restart it."
      - alert: ShedderBrokerUnreachable
        expr: shedder_ready == 0 and shedder_standby == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The agent at {{ $labels.site }} cannot reach its broker."
          description: "Run `shedder doctor` there."
      - alert: ShedderSlaBreached
        expr: shedder_wait_seconds > shedder_sla_seconds
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.service }} at {{ $labels.site }} is past its SLA."
          description: "Run `shedder why {{ $labels.service }}` there."
      - alert: ShedderBrokerAlarm
        expr: shedder_broker_alarm == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The broker at {{ $labels.site }} is blocking publishers."
          description: "Free memory or disk on it."
      - alert: ShedderServiceProblem
        expr: shedder_service_problem == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.service }} at {{ $labels.site }} has a problem that may keep it from moving."
          description: "Run `shedder status {{ $labels.service }}` there."
      - alert: ShedderPeerSilent
        expr: shedder_peer_reporting == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.site }} hears nothing from {{ $labels.peer }}."
          description: "Run `shedder doctor` at both."
      - alert: ShedderRescues
        expr: increase(shedder_moved_requests_total{outcome="rescued"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Parcels of {{ $labels.service }} came back to {{ $labels.site }} without a receipt."
          description: "Their requests are flagged, and may be served twice. Check the link and the helper."
      - alert: ShedderParked
        expr: shedder_parked_requests > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} requests of {{ $labels.service }} are parked at {{ $labels.site }}."
          description: "See `shedder parked`, then `shedder replay`."
      - alert: ShedderDrainBlocked
        expr: shedder_jobs{kind="drain", state="blocked"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A drain at {{ $labels.site }} is blocked."
          description: "See `shedder drain --list` for the reason."
      - alert: ShedderMessagesRefused
        expr: increase(shedder_refused_messages_total{cause!~"replayed|late"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.site }} refuses messages from {{ $labels.peer }}: {{ $labels.cause }}."
          description: "Compare their fleet keys, certificates and versions."
      - alert: ShedderReloadRefused
        expr: shedder_last_reload_successful == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.site }} runs on older settings than its files hold."
          description: "Run `shedder check` there: the agent would not start on these files."
      - alert: ShedderLeftPaused
        expr: shedder_paused == 1
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.site }} has been paused for two hours."
          description: "See `shedder changes`, then `shedder resume`."
