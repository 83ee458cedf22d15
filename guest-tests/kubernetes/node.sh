#!/bin/sh
# Makes a test guest a node of Kubernetes. It takes the node's number, the ports of the API server and
# of its own kubelet, and the resources for device_plugin.py. The cluster's folder is at /cluster.
set -eu
number=$1 api_port=$2 port=$3
shift 3

modprobe -a virtio_net bridge veth ext4 kvm_amd
mkdir -p /var/lib/node /etc/cni/net.d /etc/containerd
mount LABEL=node /var/lib/node
mount -t cgroup2 cgroup /sys/fs/cgroup
mount --make-rshared /
chgrp 990 /dev/kvm /dev/dri/*
chmod 660 /dev/kvm /dev/dri/*

# eth0 leads to the host's loopback and no further. eth1 joins the Pods of both nodes.
busybox ip link set lo up
busybox ip address add 10.0.2.15/24 dev eth0
busybox ip link set eth0 up
busybox ip link add cni0 type bridge
busybox ip link set eth1 master cni0 up
cat >/etc/cni/net.d/pods.conflist <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{
    "type": "bridge", "isDefaultGateway": true,
    "ipam": {"type": "host-local", "subnet": "10.244.0.0/16", "gateway": "10.244.$number.1",
             "rangeStart": "10.244.$number.2", "rangeEnd": "10.244.$number.254"}
}]}
END
# All that the Pods need of kube-proxy.
iptables -t nat -A PREROUTING -d 10.0.0.1 -p tcp -j DNAT --to "10.0.2.2:$api_port"
iptables -t nat -A POSTROUTING -o eth0 -j MASQUERADE

cat >/etc/containerd/config.toml <<END
version = 2
root = "/var/lib/node/containerd"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:1"
cni.bin_dir = "/usr/lib/cni"
END
containerd >/cluster/containerd-"$number".log 2>&1 &

# Each Pod has one process that only holds its namespaces.
umoci init --layout /tmp/pause
umoci new --image /tmp/pause:1
umoci insert --image /tmp/pause:1 /usr/bin/busybox /sleep
umoci config --image /tmp/pause:1 --config.entrypoint /sleep --config.cmd inf --config.user 65535
until ctr version >/dev/null 2>&1; do sleep 1; done
tar -c -C /tmp/pause . | ctr -n k8s.io images import --base-name localhost/pause -
ctr -n k8s.io images import --base-name localhost/virtgpud /cluster/image.tar

cat >/tmp/kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
port: $port
resolvConf: ""
authentication: { x509: { clientCAFile: /cluster/client.pem } }
runtimeRequestTimeout: 10m
END
sed 's/127.0.0.1/10.0.2.2/' /cluster/kubeconfig >"/cluster/kubeconfig-$number"
mkdir -p /var/lib/node/kubelet /var/lib/kubelet
mount --bind /var/lib/node/kubelet /var/lib/kubelet
/cluster/kubelet --config /tmp/kubelet.yaml --kubeconfig "/cluster/kubeconfig-$number" \
    --hostname-override "127.0.1.$number" --node-ip 10.0.2.15 >/cluster/kubelet-"$number".log 2>&1 &
python3 /cluster/device_plugin.py "$@" >/tmp/device-plugin.log 2>&1 &
