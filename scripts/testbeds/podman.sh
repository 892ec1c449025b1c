# shellcheck shell=bash
# Podman 5 on PATH with no service running, for root and for the user `nobody`.
# Debian's own Podman, which is too old for heredocs, is in $TESTBED_OLD_PODMAN.

install_programs() {
    apt_install uidmap libgpgme11 libdevmapper1.02.1
    unpack_debs podman-debian podman netavark aardvark-dns catatonit
    conda_install podman 'podman=5'
}

start_services() {
    local new=$TOOLS/podman old=$TOOLS/podman-debian/usr
    mkdir "$STATE/bin" "$STATE/etc" "$STATE/etc-work"
    ln -s "$new/bin/podman" "$STATE/bin/podman"
    export PATH=$STATE/bin:$PATH TESTBED_OLD_PODMAN=$old/bin/podman
    mount --types overlay overlay /etc \
        --options "lowerdir=/etc,upperdir=$STATE/etc,workdir=$STATE/etc-work"
    rm -rf /etc/resolv.conf /etc/containers
    echo "nameserver 10.0.2.3" >/etc/resolv.conf
    echo nobody:200000:65536 | tee /etc/subuid >/etc/subgid
    mkdir /etc/containers
    echo '{"default": [{"type": "insecureAcceptAnything"}]}' >/etc/containers/policy.json
    # runc, since crun refuses hybrid cgroups. The limits are ones that any root may set.
    cat >/etc/containers/containers.conf <<END
[containers]
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
conmon_path = ["$new/bin/conmon"]
helper_binaries_dir = ["$new/lib/podman", "$new/libexec/podman", "$new/bin", "$old/lib/podman", "$old/libexec/podman"]
[network]
network_backend = "netavark"
default_rootless_network_cmd = "slirp4netns"
END
    export CONTAINERS_CONF=/etc/containers/containers.conf
    # Podman's locks, and a network device of this namespace's own that any user may open.
    mount --types tmpfs tmpfs /dev/shm
    mount --types tmpfs --options mode=755 tmpfs /dev/net
    mknod --mode=666 /dev/net/tun c 10 200
    quietly podman load --input "$STATE/base.tar"
}
