#!/bin/sh
# Starts a node in its container, where its folder is /etc/fabric. Made by fabric-gen.
# This shell stays PID 1, so that a daemon can be restarted without losing the container's links.
set -eu
PATH=$PATH:/usr/local/sbin:/usr/sbin:/sbin:/usr/lib/frr
cd /etc/fabric
sh setup.sh

if [ -e fabricbgpd.yaml ]; then
  mkdir -p /run/fabricbgpd
  fabricbgpd --config /etc/fabric/fabricbgpd.yaml &
elif [ -e bird.conf ]; then
  mkdir -p /run/bird
  bird -f -c /etc/fabric/bird.conf &
else
  install -d -o frr -g frr /var/run/frr
  touch /etc/frr/vtysh.conf
  for daemon in mgmtd zebra bfdd bgpd; do
    if command -v $daemon > /dev/null; then $daemon -d -P 0; fi
  done
  vtysh -f /etc/fabric/frr.conf
  if [ -e frr-keys.sh ]; then
    (umask 077; sh frr-keys.sh > /run/frr-keys.conf)
    vtysh -f /run/frr-keys.conf
  fi
fi

trap exit TERM INT
while :; do
  sleep 3600 &
  wait $!
done
