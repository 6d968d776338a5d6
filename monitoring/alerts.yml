# These are Prometheus alert rules for holdfast. Scrape every node, and give each cluster its own job.
groups:
  - name: holdfast
    rules:
      - alert: HoldfastNoHolder
        expr: sum by (job, vip) (holdfast_vip_holder) == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: No node carries {{ $labels.vip }}
          description: Run `holdfast status` on each candidate; it says why that node does not.

      # Nodes are scraped at different moments, so one move can look like this for one interval.
      - alert: HoldfastTwoHolders
        expr: sum by (job, vip) (holdfast_vip_holder) > 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value }} nodes carry {{ $labels.vip }}"
          description: They are electing in different etcd clusters or under different prefixes.

      # With every daemon down, the rules above have nothing to add up. After its first hour this
      # alert keeps itself firing, until a daemon answers or the job's targets are removed.
      - alert: HoldfastNoDaemon
        expr: |
          (
            count by (job) (last_over_time(holdfast_etcd_up[1h]))
            or count by (job) (last_over_time(ALERTS{alertname="HoldfastNoDaemon", alertstate="firing"}[1h]))
              unless (count by (job) (last_over_time(up[3h])) unless count by (job) (up))
          ) unless count by (job) (holdfast_etcd_up)
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: No holdfast daemon of {{ $labels.job }} answers

      - alert: HoldfastProblem
        expr: holdfast_problems{kind!~"no-holder|without-quorum"} > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} reports {{ $labels.kind }}"
          description: Run `holdfast doctor` there; it gives the cause and the fix.

      - alert: HoldfastNoStandby
        expr: sum by (job, vip) (holdfast_vip_eligible) == 1 and max_over_time(sum by (job, vip) (holdfast_vip_eligible)[1d:1m]) > 1
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: Only one node could carry {{ $labels.vip }}

      # A VIP for which only one node is eligible, such as Patroni's, can have no heir.
      - alert: HoldfastNotArmed
        expr: |
          (holdfast_vip_takeover_armed == 0 and holdfast_vip_holder == 1)
          and on (job, vip) sum by (job, vip) (holdfast_vip_eligible) > 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Fast takeover of {{ $labels.vip }} is not armed
          description: A takeover would need seconds. Run `holdfast doctor`; it gives the cause and the fix.

      - alert: HoldfastOnPromisesAlone
        expr: holdfast_vip_on_promises_alone == 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} carries {{ $labels.vip }} without etcd"
          description: The VIP cannot move, and goes down if any of its candidates does. Bring etcd back.

      - alert: HoldfastWithoutQuorum
        expr: holdfast_vip_without_quorum == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} carries {{ $labels.vip }} without quorum"
          description: It does so by `holdfast force` or by the tiebreaker. Bring etcd's other members back.

      - alert: HoldfastVoterDown
        expr: max by (job, voter) (holdfast_etcd_voter_healthy) == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The etcd voter {{ $labels.voter }} is not healthy
          description: Start it. If its data is lost, run `holdfast member replace {{ $labels.voter }}` on it.

      # A cluster of two has no spare voter by design.
      - alert: HoldfastNoSpareVoter
        expr: max by (job) (holdfast_etcd_spare_voters) == 0 and count by (job) (max by (job, voter) (holdfast_etcd_voter_healthy)) > 2
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: etcd loses its quorum if one more voter fails

      - alert: HoldfastCertificateExpires
        expr: holdfast_certificate_days_left < 30
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.file }} on {{ $labels.instance }} has {{ $value }} days left"
          description: Renew it. If holdfast formed etcd, run `holdfast certs --renew` for every machine.

      - alert: HoldfastLockStuck
        expr: max by (job) (holdfast_lock_age_seconds) > 1800
        labels:
          severity: warning
        annotations:
          summary: A node has not come back from its reboot
          description: No other node reboots until it does, or until `holdfast unlock`.

      - alert: HoldfastGateGaveUp
        expr: increase(holdfast_gate_gave_up_total[1h]) > 0
        labels:
          severity: warning
        annotations:
          summary: etcd stopped on {{ $labels.instance }} although it was not safe
