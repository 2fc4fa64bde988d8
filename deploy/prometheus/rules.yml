# What `cgwarden recommend --prometheus` and the dashboard read: each workload by the hour, with its
# replicas on all nodes joined. Keep these series for 14 days.
groups:
  - name: cgwarden-workloads
    interval: 1h
    rules:
      - record: workload:cgwarden_memory_need_bytes:max1h
        expr: max by (workload) (max_over_time(cgwarden_workload_memory_need_bytes[1h]))
      - record: workload:cgwarden_memory_reach_bytes:max1h
        expr: max by (workload) (max_over_time(cgwarden_workload_memory_reach_bytes[1h]))
      - record: workload:cgwarden_memory_cut_off_bytes:max1h
        expr: max by (workload) (max_over_time(cgwarden_workload_memory_cut_off_bytes[1h]))
      - record: workload:cgwarden_oom_kills:max1h
        expr: max by (workload) (max_over_time(cgwarden_workload_oom_kills[1h]))
      - record: workload:cgwarden_cpu_peak_cores:max1h
        expr: max by (workload) (max_over_time(cgwarden_workload_cpu_peak_cores[1h]))
      - record: workload:cgwarden_cpu_cut_off_cores:max1h
        expr: max by (workload) (max_over_time(cgwarden_workload_cpu_cut_off_cores[1h]))
      - record: workload:cgwarden_cpu_cores:p90_1h
        expr: max by (workload) (quantile_over_time(0.9, cgwarden_workload_cpu_cores[1h]))
      - record: workload:cgwarden_cpu_request_cores:last
        expr: max by (workload) (last_over_time(cgwarden_workload_cpu_request_cores[1h]))
      - record: workload:cgwarden_cpu_limit_cores:last
        expr: max by (workload) (last_over_time(cgwarden_workload_cpu_limit_cores[1h]))
      - record: workload:cgwarden_memory_request_bytes:last
        expr: max by (workload) (last_over_time(cgwarden_workload_memory_request_bytes[1h]))
      - record: workload:cgwarden_memory_limit_bytes:last
        expr: max by (workload) (last_over_time(cgwarden_workload_memory_limit_bytes[1h]))

      # For the dashboard. These follow `recommend`, but for days that end at midnight in UTC.
      - record: workload:cgwarden_memory_need_bytes:spread7d
        expr: |
          clamp_max(
            stddev_over_time(max_over_time(workload:cgwarden_memory_need_bytes:max1h[1d])[7d:1d])
              / avg_over_time(max_over_time(workload:cgwarden_memory_need_bytes:max1h[1d])[7d:1d]) / 2,
            0.25)
      - record: workload:cgwarden_memory_need_bytes:youth
        expr: 0.25 / ceil(count_over_time(workload:cgwarden_memory_need_bytes:max1h[14d]) / 24)
      - record: workload:cgwarden_memory_request_bytes:advised
        expr: |
          max_over_time(workload:cgwarden_memory_need_bytes:max1h[7d]) * (1.05 + (
            workload:cgwarden_memory_need_bytes:spread7d > workload:cgwarden_memory_need_bytes:youth
              or workload:cgwarden_memory_need_bytes:youth))
      - record: workload:cgwarden_cpu_request_cores:advised
        expr: |
          1.05 * (
            max_over_time(quantile_over_time(0.8, workload:cgwarden_cpu_cores:p90_1h[1d])[7d:1d])
              or quantile_over_time(0.8, workload:cgwarden_cpu_cores:p90_1h[1d]))
