# SONiC's bgp container, with fabricbgpd in the place of FRR. Build it on the switch's own image, so
# that fpmsyncd is of the switch's own release. docs/sonic.md has the steps.
ARG BASE=docker-fpm-frr:stock
FROM $BASE

COPY fabricbgpd fabricctl fabric-sonic vtysh TSC /usr/bin/
COPY supervisord.conf /etc/supervisor/conf.d/
COPY critical_processes /etc/supervisor/

ENTRYPOINT ["supervisord"]
