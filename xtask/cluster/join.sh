# Run on the node: starts containerd and the kubelet if they are not running, and imports the images
# if they have changed. The tests set $driver, the cgroup driver.
set -eu
fetch() { busybox wget -q -O - "http://192.168.77.1:8000/$1"; }

if [ ! -e /run/joined ]; then
    echo 1 >/proc/sys/net/ipv4/ip_forward
    mkdir -p /etc/cni/net.d /etc/kubernetes/manifests
    cat >/etc/cni/net.d/pods.conflist <<CONFIG
{ "cniVersion": "1.0.0", "name": "pods", "plugins": [{ "type": "ptp", "ipam": {
  "type": "host-local", "subnet": "10.244.0.0/24", "routes": [{ "dst": "0.0.0.0/0" }] } }] }
CONFIG
    cat >/etc/containerd/config.toml <<CONFIG
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/workload:test"
cni.bin_dir = "/usr/lib/cni"
containerd.runtimes.runc.runtime_type = "io.containerd.runc.v2"
containerd.runtimes.runc.options.SystemdCgroup = $([ "$driver" = systemd ] && echo true || echo false)
CONFIG
    cat >/etc/kubernetes/kubelet.yaml <<CONFIG
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: $driver
staticPodPath: /etc/kubernetes/manifests
authentication: { anonymous: { enabled: true }, webhook: { enabled: false } }
authorization: { mode: AlwaysAllow }
systemReserved: { cpu: 200m, memory: 512Mi }
evictionHard: { memory.available: 100Mi }
imageGCHighThresholdPercent: 100
localStorageCapacityIsolation: false
makeIPTablesUtilChains: false
CONFIG
    fetch kubelet.kubeconfig >/etc/kubernetes/kubeconfig
    systemctl start containerd
fi

for image in cgwarden workload; do
    digest=$(fetch "$image.digest")
    if [ ! -e "/run/$digest" ]; then
        fetch "$image.tar" | ctr --namespace k8s.io images import -
        touch "/run/$digest"
    fi
done

if [ ! -e /run/joined ]; then
    systemd-run --unit kubelet kubelet --node-ip 192.168.77.2 \
        --config /etc/kubernetes/kubelet.yaml --kubeconfig /etc/kubernetes/kubeconfig
    touch /run/joined
fi
