# shellcheck shell=bash
# Sourced first by a test that needs hosts. It runs the test again in new namespaces, which vanish
# with its last process, or exits with 77 if that is not allowed. The test itself is at 10.77.0.1.
if [[ -z ${SHOAL_TEST_ISOLATED:-} ]]; then
  isolate=(unshare --net --mount --pid --fork --kill-child --mount-proc)
  ((EUID == 0)) || isolate+=(--map-root-user)
  trial='mount -t tmpfs none /run && ip netns add trial && ip link add switch type bridge &&
    ip link add port type veth peer name eth0 netns trial && ip netns exec trial true'
  if ! PATH=$PATH:/usr/sbin:/sbin "${isolate[@]}" sh -c "$trial"; then
    echo "Skipped: no network of namespaces can be made. Run as root, or allow user namespaces." >&2
    exit 77
  fi
  SHOAL_TEST_ISOLATED=1 exec "${isolate[@]}" "$0" "$@"
fi
PATH=$PATH:/usr/sbin:/sbin
# Every process of the test inherits these, as any address but loopback needs.
export SHOAL_CLUSTER_TOKEN=token-of-the-test SHOAL_API_KEY=key-of-the-test

mount -t tmpfs none /run
ip link set lo up
ip link add switch type bridge
ip address add 10.77.0.1/24 dev switch
ip link set switch up

# Each N becomes the namespace hostN at 10.77.0.N, plugged into the switch's portN.
add_hosts() {
  local host
  for host in "$@"; do
    ip netns add "host$host"
    ip link add "port$host" type veth peer name eth0 netns "host$host"
    ip link set "port$host" master switch up
    ip -n "host$host" address add "10.77.0.$host/24" dev eth0
    ip -n "host$host" link set eth0 up
    ip -n "host$host" link set lo up
  done
}
