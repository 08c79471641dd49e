# Prometheus alert rules. The first expects the scrape job to be named fabricbgpd.
groups:
  - name: fabricbgpd
    rules:
      - alert: FabricDaemonDown
        expr: up{job="fabricbgpd"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer"

      - alert: FabricNodeHasNoUplink
        expr: sum by (instance) (fabricbgpd_neighbor_up{role="uplink"}) == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has lost all its uplinks"

      - alert: FabricKernelRefusesRoutes
        expr: increase(fabricbgpd_kernel_refusals_total[2m]) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The kernel of {{ $labels.instance }} keeps refusing routes"
          description: "fabricctl events gives the kernel's reason."

      - alert: FabricSessionDown
        expr: fabricbgpd_neighbor_up == 0 unless fabricbgpd_neighbor_drained == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.neighbor }} on {{ $labels.instance }} is down"
          description: "fabricctl neighbors says why."

      - alert: FabricSessionFlaps
        expr: increase(fabricbgpd_neighbor_flaps_total[15m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.neighbor }} on {{ $labels.instance }} keeps going down"
          description: "fabricctl events gives each cause. Drain the link while it is mended."

      - alert: FabricLinkQuarantined
        expr: fabricbgpd_neighbor_quarantined == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.neighbor }} on {{ $labels.instance }}, to {{ $labels.host }}, has been taken out"
          description: "fabricctl neighbors says whether it flaps, loses packets or counts errors."

      - alert: FabricBadLinkInUse
        expr: fabricbgpd_neighbor_link_bad == 1 and ignoring (host) fabricbgpd_neighbor_up == 1
          unless fabricbgpd_neighbor_quarantined == 1 unless ignoring (host) fabricbgpd_neighbor_drained == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.neighbor }} on {{ $labels.instance }}, to {{ $labels.host }}, is bad, and still carries traffic"
          description: "It is exempt, or too few other links are good."

      - alert: FabricLinkLosesPackets
        expr: increase(fabricbgpd_neighbor_polls_lost_total[30m]) / increase(fabricbgpd_neighbor_polls_total[30m]) > 0.001
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.neighbor }} on {{ $labels.instance }}, to {{ $labels.host }}, loses {{ $value | humanizePercentage }} of its packets"

      - alert: FabricOneWayLink
        expr: fabricbgpd_neighbor_one_way == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} hears {{ $labels.host }} on {{ $labels.neighbor }}, but is not heard"

      - alert: FabricUnequalMtus
        expr: fabricbgpd_neighbor_mtu_mismatch{role!="external"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The two ends of {{ $labels.neighbor }} on {{ $labels.instance }}, to {{ $labels.host }}, have unequal MTUs"

      - alert: FabricCollectorDown
        expr: fabricbgpd_bmp_connected == 0
        for: 10m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} does not reach the BMP collector {{ $labels.collector }}"

      - alert: FabricBfdDown
        expr: fabricbgpd_neighbor_bfd_up == 0 and fabricbgpd_neighbor_up == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.neighbor }} on {{ $labels.instance }} runs without its BFD"

      - alert: FabricMiscabled
        expr: fabricbgpd_neighbor_host_mismatch == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.neighbor }} on {{ $labels.instance }} leads to the wrong host"

      - alert: FabricPrefixLimitNear
        expr: fabricbgpd_neighbor_prefixes_received / fabricbgpd_neighbor_prefixes_limit > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.neighbor }} on {{ $labels.instance }} is at {{ $value | humanizePercentage }} of max_prefixes"

      - alert: FabricMalformedUpdates
        expr: increase(fabricbgpd_neighbor_updates_malformed_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.neighbor }} sends faulty UPDATEs to {{ $labels.instance }}"

      - alert: FabricKernelDisturbed
        expr: increase(fabricbgpd_kernel_repairs_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Another program on {{ $labels.instance }} changes our routes or nexthops"

      - alert: FabricChipLacksRoutes
        expr: fabricbgpd_fpm_connected == 0 or fabricbgpd_chip_routes_missing > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Routes do not reach the chip of {{ $labels.instance }}"

      - alert: FabricNeverConverges
        expr: fabricbgpd_converged == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Routes on {{ $labels.instance }} have not come to rest"

      - alert: FabricStatusWarns
        expr: fabricbgpd_warnings > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "fabricctl status on {{ $labels.instance }} has warnings"

      - alert: FabricLeftDrained
        expr: fabricbgpd_drained == 1
        for: 1d
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} has been drained for a day"
