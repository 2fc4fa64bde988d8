#!/bin/sh
# Runs a control plane, as the first process of new network and pid namespaces, until its standard
# input closes. It prints its process id once it is ready. Its folder takes the state and the logs.
# The node boots when a test first makes the file `node.wanted`, and the API server is away for as
# long as there is a file `apiserver.stopped`.
# Usage: up.sh QEMU_COMMAND...
set -eu
read -r pid _ </proc/self/stat
owner=$(stat -c %u .)
trap 'chown -R "$owner" .' EXIT

# Without kube-proxy, the API server itself has the address of its service.
ip link set lo up
ip address add 10.96.0.1/32 dev lo
ip tuntap add tap0 mode tap
ip address add 192.168.77.1/24 dev tap0
ip link set tap0 up
ip route add 10.244.0.0/24 via 192.168.77.2

certificate() {
    name=$1
    shift
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 7 \
        -subj "/CN=$name" -keyout "$name.key" -out "$name.crt" "$@" 2>>openssl.log
}
certificate ca
certificate accounts
certificate apiserver -CA ca.crt -CAkey ca.key \
    -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:10.96.0.1

user() {
    echo "$1-token,$2,$1,$3" >>tokens.csv
    cat >"$1.kubeconfig" <<CONFIG
apiVersion: v1
kind: Config
current-context: test
contexts: [{ name: test, context: { cluster: test, user: $1 } }]
users: [{ name: $1, user: { token: $1-token } }]
clusters:
  - name: test
    cluster: { server: "https://10.96.0.1", certificate-authority-data: $(base64 -w0 ca.crt) }
CONFIG
}
user admin admin system:masters
user kubelet system:node:node system:nodes
export KUBECONFIG=admin.kubeconfig KUBECACHEDIR=cache

etcd --data-dir etcd --unsafe-no-fsync >etcd.log 2>&1 &
while true; do
    kube-apiserver --etcd-servers=http://127.0.0.1:2379 --secure-port=443 \
        --advertise-address=192.168.77.1 --service-cluster-ip-range=10.96.0.0/24 \
        --tls-cert-file=apiserver.crt --tls-private-key-file=apiserver.key \
        --token-auth-file=tokens.csv --authorization-mode=Node,RBAC --allow-privileged \
        --disable-admission-plugins=TaintNodesByCondition \
        --kubelet-preferred-address-types=InternalIP --service-account-issuer=https://10.96.0.1 \
        --service-account-key-file=accounts.crt --service-account-signing-key-file=accounts.key &
    until [ -e apiserver.stopped ]; do sleep 0.5; done
    kill -KILL $!
    while [ -e apiserver.stopped ]; do sleep 0.5; done
done >apiserver.log 2>&1 &
timeout 180 sh -c 'until kubectl get --raw /readyz; do sleep 1; done' >ready.log 2>&1

# An emulated node is slow to report, which must not get its pods evicted.
kube-controller-manager --kubeconfig=admin.kubeconfig --leader-elect=false --secure-port=0 \
    --controllers='*,-nodelifecycle' --root-ca-file=ca.crt \
    --service-account-private-key-file=accounts.key >controller-manager.log 2>&1 &
kube-scheduler --kubeconfig=admin.kubeconfig --leader-elect=false --secure-port=0 \
    >scheduler.log 2>&1 &
busybox httpd -f -p 192.168.77.1:8000 &
(
    until [ -e node.wanted ]; do sleep 0.5; done
    exec "$@"
) >qemu.log 2>&1 &
timeout 180 sh -c 'until kubectl get serviceaccount default; do sleep 1; done' >>ready.log 2>&1

echo "$pid"
cat >/dev/null
