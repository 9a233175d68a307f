# Example rules. They expect the scrape jobs "quorate" and "quorate-agent", with a "cluster" label on each target.
groups:
  - name: quorate
    rules:
      - alert: QuorateFencedAndStalled
        expr: quorate_run_fenced == 1 and changes(quorate_run_progress[2m]) == 0 and quorate_run_outage_seconds > 120
        labels: { severity: page }
        annotations:
          summary: "Clients of {{ $labels.vhost }} are kept out, and nothing has moved for two minutes"
          action: "quorate status {{ $labels.run }} says what the run waits for"

      # Agents know of the fence too, so this fires when the coordinator cannot tell.
      - alert: QuorateFencedWithoutCoordinator
        expr: max by (cluster, vhost) (quorate_agent_fenced) == 1 unless on (cluster) up{job="quorate"} == 1
        for: 1m
        labels: { severity: page }
        annotations:
          summary: "Clients of {{ $labels.vhost }} are kept out, and the coordinator is down"
          action: Start the coordinator, or another one, and the run goes on

      - alert: QuorateRunNeedsAnOperator
        expr: quorate_run_status{status="rollback_pending"} == 1
        labels: { severity: page }
        annotations:
          summary: "The run on {{ $labels.vhost }} has stopped with messages still staged"
          action: "quorate status {{ $labels.run }} gives the next command"

      - alert: QuorateRunFailed
        expr: quorate_run_status{status="failed"} == 1
        labels: { severity: ticket }
        annotations:
          summary: "Some queues of {{ $labels.vhost }} stayed classic. All are whole"
          action: "quorate status {{ $labels.run }} gives the cause"

      - alert: QuorateNodeNotReady
        expr: quorate_node_ready == 0
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.node }} could not take part in a run"
          action: quorate nodes gives the cause
