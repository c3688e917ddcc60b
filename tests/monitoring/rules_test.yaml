# For `promtool test rules`. Each case also has series that come close, and must not fire.
rule_files:
  - ../../deploy/helm/shoal/files/rules.yaml
evaluation_interval: 1m

tests:
  - name: a cluster that loads for 20 minutes, and then is busy with a batch job
    interval: 1m
    input_series:
      - {series: 'shoal_ready', values: 0x20 1x40}
      - {series: 'shoal_workers{state="loading"}', values: 2x20 0x40}
      - {series: 'shoal_worker_state{worker="g",device="cuda:0",state="serving"}', values: 1x60}
      - {series: 'shoal_failovers_total', values: 0x30 1x30}
      - {series: 'shoal_kv_usage_ratio{class="interactive"}', values: 0.2x30 0.95x3 0.2x27}
      - {series: 'shoal_kv_usage_ratio{class="batch"}', values: 0.99x60}
      - {series: 'shoal_preemptions_total{class="interactive"}', values: 0x30 3x30}
      - {series: 'shoal_preemptions_total{class="batch"}', values: 0+50x60}
      - {series: 'shoal_requests_waiting{class="interactive"}', values: 0x30 40 0x29}
      - {series: 'shoal_requests_waiting{class="batch"}', values: 0+10x60}
      - {series: 'shoal_requests_total{outcome="completed"}', values: 0+99x60}
      - {series: 'shoal_requests_total{outcome="refused"}', values: 0x30 5x30}
      - {series: 'shoal_batch_paused{cause="cluster_not_ready"}', values: 1x20 stale}
      - series: shoal_worker_waiting_seconds_total{worker="g",device_kind="gpu"}
        values: 0+20x60
      - series: shoal_worker_busy_seconds_total{worker="c",device_kind="cpu",activity="experts"}
        values: 0+50x60
      - series: shoal_worker_busy_seconds_total{worker="c",device_kind="cpu",activity="disk"}
        values: 0+1x60
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 1h, exp_samples: []}

  - name: a coordinator goes, and another only moves
    interval: 1m
    input_series:
      - {series: 'shoal_ready{job="gone",instance="a"}', values: 1x5 stale}
      - {series: 'shoal_ready{job="moved",instance="a"}', values: 1x5 stale}
      - {series: 'shoal_ready{job="moved",instance="b"}', values: _x7 1x10}
    alert_rule_test:
      - alertname: ShoalCoordinatorGone
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, job: gone}
            exp_annotations: {summary: The coordinator of gone no longer answers scrapes.}

  - name: too few workers
    interval: 1m
    input_series:
      - {series: 'shoal_ready{job="short"}', values: 0x10}
      - {series: 'shoal_workers{job="short",state="loading"}', values: 0x10}
      - {series: 'shoal_ready{job="loading"}', values: 0x10}
      - {series: 'shoal_workers{job="loading",state="loading"}', values: 1x10}
    alert_rule_test:
      - alertname: ShoalNotReady
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, job: short}
            exp_annotations:
              summary: The cluster has no plan that it can serve. /readyz says why.

  - name: workers fail
    interval: 1m
    input_series:
      - {series: 'shoal_worker_state{worker="a",device="cpu",state="lost"}', values: 1x40}
      - {series: 'shoal_worker_state{worker="b",device="cpu",state="spare"}', values: 1x40}
      - {series: 'shoal_worker_quarantined{worker="c",device_uuid="u",cause="canary"}', values: 1x40}
      - {series: 'shoal_failovers_total', values: 0+1x40}
      - {series: 'shoal_batch_paused{cause="disk_full"}', values: 1x40}
    alert_rule_test:
      - alertname: ShoalWorkerLost
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, worker: a, device: cpu, state: lost}
            exp_annotations: {summary: Worker a is lost. The coordinator's log says how.}
      - alertname: ShoalWorkerQuarantined
        eval_time: 0m
        exp_alerts:
          - exp_labels: {severity: critical, worker: c, device_uuid: u, cause: canary}
            exp_annotations:
              summary: Worker c failed a check (canary). Test device u before `shoal unquarantine`.
      - alertname: ShoalFailoversRepeat
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Plans keep failing. Look for a worker that restarts, or a faulty link.
      - alertname: ShoalBatchPaused
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: warning, cause: disk_full}
            exp_annotations: {summary: Batch jobs are paused (disk_full).}

  - name: overload
    interval: 1m
    input_series:
      - {series: 'shoal_kv_usage_ratio{job="full",class="interactive"}', values: 0.95x20}
      - {series: 'shoal_kv_usage_ratio{job="churning",class="interactive"}', values: 0.8x20}
      - {series: 'shoal_preemptions_total{job="churning",class="interactive"}', values: 0+2x20}
      - {series: 'shoal_requests_waiting{job="growing",class="interactive"}', values: 0+2x20}
      - {series: 'shoal_requests_waiting{job="shrinking",class="interactive"}', values: 90-2x20}
      - {series: 'shoal_requests_total{outcome="refused"}', values: 0+9x20}
    alert_rule_test:
      - alertname: ShoalKvPoolFull
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: full, class: interactive}
            exp_annotations: &full
              summary: The KV pool is full. Raise --kv-tokens, or use --kv-type q8_0.
          - exp_labels: {severity: warning, job: churning, class: interactive}
            exp_annotations: *full
      - alertname: ShoalQueueGrowing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: growing, class: interactive}
            exp_annotations: {summary: Requests arrive faster than the cluster finishes them.}
      - alertname: ShoalQueueFull
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, outcome: refused}
            exp_annotations:
              summary: The queue is full, and requests are being refused.

  - name: a GPU waits for a CPU that waits for its disk, and another cluster's for its network
    interval: 1m
    input_series:
      - series: shoal_worker_waiting_seconds_total{job="cpu",worker="g",device_kind="gpu"}
        values: 0+54x20
      - series: shoal_worker_busy_seconds_total{job="cpu",worker="c",device_kind="cpu",activity="experts"}
        values: 0+24x20
      - series: shoal_worker_busy_seconds_total{job="cpu",worker="c",device_kind="cpu",activity="disk"}
        values: 0+24x20
      - series: shoal_worker_waiting_seconds_total{job="net",worker="g",device_kind="gpu"}
        values: 0+54x20
      - series: shoal_worker_busy_seconds_total{job="net",worker="c",device_kind="cpu",activity="experts"}
        values: 0+6x20
    alert_rule_test:
      - alertname: ShoalGpuIdleBehindCpu
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: info, job: cpu, worker: g, device_kind: gpu}
            exp_annotations:
              summary: >-
                GPU worker g waits 90% of the time while a CPU worker is busy.
                `shoal rebalance` moves the busiest experts to it.
      - alertname: ShoalExpertsFromDisk
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: cpu, worker: c, device_kind: cpu, activity: disk}
            exp_annotations:
              summary: >-
                Worker c spends 40% of the time waiting for experts from disk.
                Give it memory, or add a worker.
