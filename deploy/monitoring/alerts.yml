# For a Prometheus job called nforged. Bad models and missed budgets are users' errors, and raise nothing.
groups:
  - name: neutron-forge
    rules:
      - alert: NforgeDown
        expr: absent(up{job="nforged"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica of nforged answers.

      - alert: NforgeReplicaDown
        expr: up{job="nforged"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      - alert: NforgeInternalErrors
        expr: sum(increase(nforge_requests_total{code="INTERNAL"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The compiler has hit a bug. The log's lines of level error have the requests.

      - alert: NforgeOverloaded
        expr: >-
          sum(rate(nforge_refusals_total{reason=~"queue|requests|bytes"}[5m]))
          / sum(rate(nforge_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of calls are turned away. Add replicas, or raise the limit that is reached.

      - alert: NforgeConverterBacklog
        expr: sum(nforge_pool_waiting{pool="converter"}) > 5 * sum(nforge_pool_threads{pool="converter"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over five conversions wait for each converter. Add replicas, or raise --converter-jobs.

      - alert: NforgeConverterFailing
        expr: >-
          sum(rate(nforge_converter_runs_total{outcome!~"converted|partial|rejected|cancelled"}[15m]))
          / sum(rate(nforge_converter_runs_total[15m])) > 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 20% of the converter's runs crash or reach a limit. Try nforge doctor.

      - alert: NforgeSharedCacheDown
        expr: avg_over_time(nforge_shared_cache_up[5m]) < 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} finds the shared cache slow or gone, and repeats other replicas' work."

      - alert: NforgeSharedCacheRefusing
        expr: sum(rate(nforge_shared_cache_errors_total{reason=~"full|refused"}[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The shared cache refuses writes. Check its maxmemory-policy, its role and its ACL.

      - alert: NforgeCacheErrors
        expr: increase(nforge_cache_errors_total[15m]) > 5
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has damaged cache entries, or a disk that is full."

      - alert: NforgeMixedConverters
        expr: >-
          count by (version) (nforge_version_info{component="converter"})
          < scalar(count(nforge_version_info{component="compiler"}))
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Only some replicas have converter {{ $labels.version }}, so results depend on which one is asked."

      - alert: NforgeMixedCompilers
        expr: count(count by (version) (nforge_version_info{component="compiler"})) > 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The replicas have different compilers, so they share no results, and those depend on which one is asked.
