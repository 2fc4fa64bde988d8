# For `promtool test rules`. Each rule meets a series that must raise it, and one that must not.
rule_files: [alerts.yml]

tests:
  - name: an OOM kill raises one alert for ten minutes, even in a cgroup that was never seen alive
    interval: 1m
    input_series:
      - { series: 'cgwarden_oom_kills_total{name="old", role="unit"}', values: 3x40 }
      - { series: 'cgwarden_oom_kills_total{name="struck", role="unit"}', values: 0x19 1x20 }
      - { series: 'cgwarden_oom_kills_total{name="brief", role="run"}', values: _x20 1x20 }
      - { series: 'cgwarden_oom_kills_total{name="system.slice", role="slice"}', values: 0x19 1x20 }
      - { series: 'cgwarden_oom_kills_total{cgroup="/cgwarden"}', values: 0x19 1x20 }
      - { series: 'cgwarden_oom_kills_total{name="missed", role="unit"}', values: 3x10 stale 3x28 }
      - { series: 'cgwarden_oom_kills_total{name="restarted", role="unit"}', values: 2x19 0x20 }
    alert_rule_test:
      - { alertname: CgwardenOOMKill, eval_time: 19m }
      - alertname: CgwardenOOMKill
        eval_time: 21m
        exp_alerts:
          - exp_labels: { name: struck, role: unit, severity: warning }
            exp_annotations: &oom
              summary: The OOM killer struck. `cgwarden why` names the victim, the limit and the culprit.
          - exp_labels: { name: brief, role: run, severity: warning }
            exp_annotations: *oom
      - { alertname: CgwardenOOMKill, eval_time: 32m }

  - name: a kill by the agent
    interval: 1m
    input_series:
      - { series: 'cgwarden_events_total{kind="killed"}', values: 0x19 1x20 }
      - { series: 'cgwarden_events_total{kind="resized"}', values: 0+1x40 }
    alert_rule_test:
      - { alertname: CgwardenKill, eval_time: 19m }
      - alertname: CgwardenKill
        eval_time: 21m
        exp_alerts:
          - exp_labels: { kind: killed, severity: warning }
            exp_annotations:
              summary: cgwarden killed a process for its memory. `cgwarden events --kind killed` says why.

  - name: a workload that is short of something for long
    interval: 1m
    input_series:
      - { series: 'cgwarden_memory_working_set_bytes{name="tight"}', values: 95x30 }
      - { series: 'cgwarden_memory_working_set_bytes{name="roomy"}', values: 85x30 }
      - { series: 'cgwarden_memory_working_set_bytes{name="unlimited"}', values: 999x30 }
      - { series: 'cgwarden_memory_limit_bytes{name="tight"}', values: 100x30 }
      - { series: 'cgwarden_memory_limit_bytes{name="roomy"}', values: 100x30 }
      - { series: 'cgwarden_memory_stalled_seconds_total{name="tight"}', values: 0+12x30 }
      - { series: 'cgwarden_memory_stalled_seconds_total{name="roomy"}', values: 0+3x30 }
      - { series: 'cgwarden_cpu_periods_total{name="tight"}', values: 0+600x30 }
      - { series: 'cgwarden_cpu_periods_total{name="roomy"}', values: 0+600x30 }
      - { series: 'cgwarden_cpu_periods_total{name="idle"}', values: 7x30 }
      - { series: 'cgwarden_cpu_throttled_periods_total{name="tight"}', values: 0+300x30 }
      - { series: 'cgwarden_cpu_throttled_periods_total{name="roomy"}', values: 0+60x30 }
      - { series: 'cgwarden_cpu_throttled_periods_total{name="idle"}', values: 7x30 }
      - { series: 'cgwarden_lasting_pressure{name="tight", cause="io_wait"}', values: 1x30 }
      - { series: 'cgwarden_lasting_pressure{name="roomy", cause="io_wait"}', values: _x12 1x5 stale }
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 9m }
      - expr: count by (alertname, name) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="CgwardenMemoryNearLimit", name="tight"}', value: 1 }
          - { labels: '{alertname="CgwardenMemoryStalled", name="tight"}', value: 1 }
          - { labels: '{alertname="CgwardenLastingPressure", name="tight"}', value: 1 }
          - { labels: '{alertname="CgwardenCPUThrottled", name="tight"}', value: 1 }
    alert_rule_test:
      - alertname: CgwardenCPUThrottled
        eval_time: 20m
        exp_alerts:
          - exp_labels: { name: tight, severity: info }
            exp_annotations: { summary: The CPU quota runs out in 50% of the periods. }

  - name: an agent with every trouble raises every alert, and a sound one raises none
    interval: 1m
    input_series:
      - { series: 'up{job="cgwarden", instance="ill"}', values: 0x70 }
      - { series: 'up{job="cgwarden", instance="well"}', values: 1x66 0 1x3 }
      - { series: 'up{job="other", instance="well"}', values: 0x70 }
      - { series: 'cgwarden_events_total{instance="ill", kind="failed"}', values: 0x65 1x5 }
      - { series: 'cgwarden_events_total{instance="well", kind="resized"}', values: 0+1x70 }
      - { series: 'cgwarden_queue_pending_requests{instance="ill", queue="etl"}', values: 2x70 }
      - { series: 'cgwarden_queue_pending_requests{instance="ill", queue="root"}', values: 2x70 }
      - { series: 'cgwarden_queue_pending_requests{instance="well", queue="etl"}', values: 2x30 0 2x39 }
      - { series: 'cgwarden_agent_paused{instance="ill"}', values: 1x70 }
      - { series: 'cgwarden_agent_paused{instance="well"}', values: 0x40 1x30 }
      - { series: 'cgwarden_agent_last_pass_timestamp_seconds{instance="ill"}', values: 0x70 }
      - { series: 'cgwarden_agent_last_pass_timestamp_seconds{instance="well"}', values: 0+60x70 }
      - series: cgwarden_agent_info{instance="ill", configured_calculator="hybrid", calculator="cgroupfs"}
        values: 1x70
      - series: cgwarden_agent_info{instance="well", configured_calculator="cgroupfs", calculator="cgroupfs"}
        values: 1x70
      - { series: 'cgwarden_agent_config_refused{instance="ill"}', values: 1x70 }
      - { series: 'cgwarden_agent_config_refused{instance="well"}', values: 0x60 1x10 }
      - { series: 'cgwarden_agent_self_check_drift_seconds{instance="ill"}', values: 0.2x70 }
      - { series: 'cgwarden_agent_self_check_drift_seconds{instance="well"}', values: 0x70 }
      - { series: 'cgwarden_agent_lost_events_total{instance="ill"}', values: 0+1x70 }
      - { series: 'cgwarden_agent_lost_events_total{instance="well"}', values: 0x9 5x60 }
      - { series: 'cgwarden_agent_map_entries{instance="ill"}', values: 90x70 }
      - { series: 'cgwarden_agent_map_entries{instance="well"}', values: 70x70 }
      - { series: 'cgwarden_agent_map_capacity{instance="ill"}', values: 100x70 }
      - { series: 'cgwarden_agent_map_capacity{instance="well"}', values: 100x70 }
      - { series: 'cgwarden_agent_omitted_cgroups{instance="ill"}', values: 4x70 }
      - { series: 'cgwarden_agent_omitted_cgroups{instance="well"}', values: 0x70 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 70m
        exp_samples:
          - { labels: '{alertname="CgwardenResizeFailed", instance="ill"}', value: 1 }
          - { labels: '{alertname="CgwardenQueueWaiting", instance="ill"}', value: 1 }
          - { labels: '{alertname="CgwardenPaused", instance="ill"}', value: 1 }
          - { labels: '{alertname="CgwardenDown", instance="ill"}', value: 1 }
          - { labels: '{alertname="CgwardenStale", instance="ill"}', value: 1 }
          - { labels: '{alertname="CgwardenWithoutEBPF", instance="ill"}', value: 1 }
          - { labels: '{alertname="CgwardenConfigRefused", instance="ill"}', value: 1 }
          - { labels: '{alertname="CgwardenDrift", instance="ill"}', value: 1 }
          - { labels: '{alertname="CgwardenLosingEvents", instance="ill"}', value: 1 }
          - { labels: '{alertname="CgwardenMapsFilling", instance="ill"}', value: 1 }
          - { labels: '{alertname="CgwardenCgroupsOmitted", instance="ill"}', value: 1 }
