# shellcheck shell=bash
# A Docker engine that sees none of the tests' files. It listens with TLS on 127.0.0.1:2376, and
# on /run/remote.sock for the sshd that the tests start.

install_programs() {
    apt_install openssh-client libwrap0
    unpack_debs sshd openssh-server
}

make_certificates() {
    local new=(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 1)
    quietly "${new[@]}" -subj /CN=authority -keyout "$1/ca-key.pem" -out "$1/ca.pem" \
        -addext keyUsage=keyCertSign
    quietly "${new[@]}" -subj /CN=engine -keyout "$1/key.pem" -out "$1/cert.pem" \
        -CA "$1/ca.pem" -CAkey "$1/ca-key.pem" -addext subjectAltName=IP:127.0.0.1 \
        -addext basicConstraints=CA:FALSE -addext extendedKeyUsage=serverAuth,clientAuth
}

start_services() {
    local tls=$STATE/tls
    mkdir "$tls" "$STATE/home" /run/sshd
    make_certificates "$tls"
    shield_sysctls
    # shellcheck disable=SC2016
    spawn dockerd unshare --mount bash -ec \
        'for ours in "$PWD" /tmp /home /root; do mount -t tmpfs tmpfs "$ours"; done; exec "$@"' - \
        "${DOCKERD[@]}" --host=unix:///run/remote.sock --host=tcp://127.0.0.1:2376 \
        --tlsverify --tlscacert="$tls/ca.pem" --tlscert="$tls/cert.pem" --tlskey="$tls/key.pem"
    # ssh finds its configuration through this file, whatever HOME says.
    overlay_file /etc/passwd <<END
root:*:0:0::$STATE/home:/bin/sh
sshd:*:65533:65534::/run/sshd:/bin/false
END
    export TESTBED_SSHD=$TOOLS/sshd/usr/sbin/sshd
    load_base_image --host=unix:///run/remote.sock
}
