# Alerts on cgwarden's metrics. CgwardenDown expects the scrape job to be named `cgwarden`.
# Readings cover descendants, so slices, pods and the usual parents of containers are left out: their
# members raise the alert. So is the child in which crun repeats a container.
groups:
  - name: cgwarden-workloads
    rules:
      # The second half sees a cgroup that was killed before its first scrape.
      - alert: CgwardenOOMKill
        expr: |
          increase(cgwarden_oom_kills_total{role!~"slice|pod", cgroup!~"/(cgwarden|docker|kubepods(/burstable|/besteffort)?)|.*[0-9a-f]{64}.scope/container"}[10m]) > 0
          or (cgwarden_oom_kills_total{role!~"slice|pod", cgroup!~"/(cgwarden|docker|kubepods(/burstable|/besteffort)?)|.*[0-9a-f]{64}.scope/container"} > 0
            unless last_over_time(cgwarden_oom_kills_total[5m] offset 10m))
        labels: { severity: warning }
        annotations:
          summary: The OOM killer struck. `cgwarden why` names the victim, the limit and the culprit.

      - alert: CgwardenKill
        expr: increase(cgwarden_events_total{kind="killed"}[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: cgwarden killed a process for its memory. `cgwarden events --kind killed` says why.

      - alert: CgwardenMemoryNearLimit
        expr: cgwarden_memory_working_set_bytes{role!="pod", cgroup!~".*[0-9a-f]{64}.scope/container"} / cgwarden_memory_limit_bytes > 0.9
        for: 15m
        labels: { severity: info }
        annotations:
          summary: The working set is {{ $value | humanizePercentage }} of the memory limit.

      - alert: CgwardenMemoryStalled
        expr: rate(cgwarden_memory_stalled_seconds_total{role!~"slice|pod", cgroup!~"/(cgwarden|docker|kubepods(/burstable|/besteffort)?)|.*[0-9a-f]{64}.scope/container"}[5m]) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: All tasks wait for memory {{ $value | humanizePercentage }} of the time.

      - alert: CgwardenCPUThrottled
        expr: |
          rate(cgwarden_cpu_throttled_periods_total{role!="pod", cgroup!~".*[0-9a-f]{64}.scope/container"}[5m])
          / rate(cgwarden_cpu_periods_total[5m]) > 0.25
        for: 15m
        labels: { severity: info }
        annotations:
          summary: The CPU quota runs out in {{ $value | humanizePercentage }} of the periods.

      - alert: CgwardenLastingPressure
        expr: cgwarden_lasting_pressure == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: It is held up by {{ $labels.cause }}. `cgwarden why` says who causes that.

  - name: cgwarden-control
    rules:
      - alert: CgwardenResizeFailed
        expr: increase(cgwarden_events_total{kind=~"failed|unrescued"}[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: A size could not be given. `cgwarden events --kind {{ $labels.kind }}` says why.

      - alert: CgwardenQueueWaiting
        expr: cgwarden_queue_pending_requests{queue!="root"} > 0
        for: 1h
        labels: { severity: info }
        annotations:
          summary: The queue has not been empty for an hour. `cgwarden queues` says why.

      - alert: CgwardenPaused
        expr: cgwarden_agent_paused == 1
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: Control has been paused for an hour. End that with `cgwarden resume`.

  - name: cgwarden-agent
    rules:
      - alert: CgwardenDown
        expr: up{job="cgwarden"} == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The agent cannot be scraped.

      - alert: CgwardenStale
        expr: |
          timestamp(cgwarden_agent_last_pass_timestamp_seconds)
          - cgwarden_agent_last_pass_timestamp_seconds > 120
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The readings are minutes old, or the node's clock is behind.

      - alert: CgwardenWithoutEBPF
        expr: cgwarden_agent_info{configured_calculator="hybrid", calculator!="hybrid"}
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The agent polls the files, and misses spikes. `cgwarden doctor` says why.

      - alert: CgwardenConfigRefused
        expr: cgwarden_agent_config_refused == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: An older configuration is in force, and a restart may fail. `cgwarden config check` says why.

      - alert: CgwardenDrift
        expr: cgwarden_agent_self_check_drift_seconds > 0
        labels: { severity: info }
        annotations:
          summary: eBPF has disagreed with {{ $labels.source }}. See `cgwarden events --kind degraded`.

      - alert: CgwardenLosingEvents
        expr: increase(cgwarden_agent_lost_events_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: The ring buffer has overrun. Raise `ring_size`.

      - alert: CgwardenMapsFilling
        expr: cgwarden_agent_map_entries / cgwarden_agent_map_capacity > 0.8
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The maps are {{ $value | humanizePercentage }} full. Raise `map_capacity`.

      - alert: CgwardenCgroupsOmitted
        expr: cgwarden_agent_omitted_cgroups > 0
        for: 15m
        labels: { severity: info }
        annotations:
          summary: Some cgroups have no series. Raise `max_cgroups`.
