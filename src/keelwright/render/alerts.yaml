groups:
  - name: keelwright
    rules:
      - alert: KeelwrightComponentDown
        expr: up{job=~"keelwright-.+"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} on {{ $labels.instance }} does not answer. Run `keelwright status`."
      - alert: KeelwrightEtcdQuorumLost
        # A member that does not answer counts as one without a leader.
        expr: >-
          sum by (cluster) (etcd_server_has_leader{job="keelwright-etcd"} or 0 * up{job="keelwright-etcd"})
          <= count by (cluster) (up{job="keelwright-etcd"}) / 2
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No majority of etcd's members has a leader. Bring hosts back, or run `keelwright recover`."
      - alert: KeelwrightEtcdNearQuota
        expr: etcd_mvcc_db_total_size_in_bytes{job="keelwright-etcd"} / etcd_server_quota_backend_bytes > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "etcd on {{ $labels.instance }} has filled over 80% of its quota. Run `keelwright etcd defrag`."
      - alert: KeelwrightEtcdSlowDisk
        expr: histogram_quantile(0.99, rate(etcd_disk_wal_fsync_duration_seconds_bucket{job="keelwright-etcd"}[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "etcd on {{ $labels.instance }} waits over 0.5 s for its disk."
      - alert: KeelwrightNoLeader
        expr: >-
          max by (cluster, job) (
            leader_election_master_status{job=~"keelwright-kube-(controller-manager|scheduler)"}
            or 0 * up{job=~"keelwright-kube-(controller-manager|scheduler)"}
          ) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No {{ $labels.job }} holds the lease. Run `keelwright status`."
      - alert: KeelwrightBalancerWithoutServers
        expr: haproxy_backend_active_servers{job=~"keelwright-.+-balancer", proxy="servers"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} on {{ $labels.instance }} reaches no server. Run `keelwright status`."
      - alert: KeelwrightBackupStale
        expr: >-
          time() - max by (cluster) (keelwright_backup_last_success_timestamp_seconds) > 26 * 3600
          and on (cluster) keelwright_backup_scheduled == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "There has been no good backup for 26 hours. Run `keelwright backup create`."
      - alert: KeelwrightBackupFailing
        expr: keelwright_backup_failing == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The last backup on {{ $labels.instance }} failed. `keelwright status` says why."
      - alert: KeelwrightCertificateExpiring
        expr: min by (cluster, file) (keelwright_certificate_expiry_timestamp_seconds) - time() < 30 * 86400
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.file }} expires within 30 days. See `keelwright rotate --help`."
      - alert: KeelwrightCertificateExpiringNow
        expr: min by (cluster, file) (keelwright_certificate_expiry_timestamp_seconds) - time() < 3 * 86400
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.file }} expires within 3 days. See `keelwright rotate --help`."
      - alert: KeelwrightReconcileSilent
        # A host forgets these when it reboots, so the last day counts.
        expr: >-
          time() - max by (cluster) (max_over_time(keelwright_reconcile_last_pass_timestamp_seconds[1d]))
          > 3 * max by (cluster) (max_over_time(keelwright_reconcile_interval_seconds[1d])) + 600
        labels: {severity: warning}
        annotations:
          summary: "No `keelwright reconcile` has looked at the cluster lately, so nothing repairs it."
      - alert: KeelwrightReconcileHeld
        expr: max by (cluster, state) (keelwright_reconcile_state{state=~"held|waiting"}) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "`keelwright reconcile` has left something that it may not repair. Run `keelwright status`."
