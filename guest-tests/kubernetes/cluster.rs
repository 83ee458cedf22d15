//! A real cluster: the control plane on this host's loopback, and two guests as its nodes.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use tempfile::TempDir;

use crate::harness::{Guest, HEADLESS, Setup, image, nested, package, run, tool};
use crate::support::{Process, SOURCE, artifact, ensure, eventually_within, free_port};

/// For anything that a node does. Its CPU is emulated, and so is the KVM that its Pods get.
pub const PATIENCE: Duration = Duration::from_secs(900);
/// A node is named after the address at which the API server finds its kubelet.
pub const WITH_GPU: &str = "127.0.1.1";
pub const WITHOUT_GPU: &str = "127.0.1.2";

static NODE_IMAGE: LazyLock<PathBuf> = LazyLock::new(|| {
    image(&["--package", "containerd,containernetworking-plugins,iptables,python3-grpcio,umoci"])
});

pub struct Cluster {
    pub nodes: Vec<Guest>,
    servers: Vec<Process>,
    folder: TempDir,
    api_port: u16,
}

impl Cluster {
    pub fn start() -> Self {
        let mut cluster = Self::without_nodes();
        cluster.start_nodes(cluster.api_port);
        cluster
    }

    pub fn without_nodes() -> Self {
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let mut cluster = Self { nodes: vec![], servers: vec![], folder, api_port: free_port() };
        cluster.start_control_plane(cluster.api_port);
        cluster
    }

    /// The nodes see this folder as `/cluster`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// `line` is a program of Kubernetes and its arguments, separated by spaces.
    pub fn command(&self, line: &str) -> Command {
        let mut words = line.split_whitespace();
        let mut command = Command::new(tool("tools/kubernetes/bin").join(words.next().unwrap()));
        command.args(words).current_dir(&self.folder);
        command.env("KUBECONFIG", self.path("kubeconfig")).env("HOME", self.path(""));
        command
    }

    /// Repeats a command until it prints `expected` among its output, which is returned.
    #[track_caller]
    pub fn wait_for(&self, line: &str, expected: &str) -> String {
        eventually_within(PATIENCE, || {
            let output = self.command(line).output().unwrap();
            let text = String::from_utf8_lossy(&output.stdout);
            ensure(text.contains(expected), || format!("{line}: {output:?}")).map(|()| text.into())
        })
    }

    fn serve(&mut self, line: &str) {
        let log = File::create(artifact(&format!("-{}.log", line.split(' ').next().unwrap())));
        self.servers.push(Process::start(self.command(line).stderr(log.unwrap())));
    }

    fn start_control_plane(&mut self, port: u16) {
        // Its holder may do anything, at the API server and at the kubelets.
        let client = "req -x509 -newkey rsa:2048 -nodes -keyout client.key -out client.pem -subj /O=system:masters/CN=test";
        run(Command::new("openssl").current_dir(&self.folder).args(client.split(' ')));
        let kubeconfig = format!(
            "current-context: it\ncontexts: [{{ name: it, context: {{ cluster: it, user: it }} }}]\n\
             clusters: [{{ name: it, cluster: {{ server: 'https://127.0.0.1:{port}', certificate-authority: api/apiserver.crt }} }}]\n\
             users: [{{ name: it, user: {{ client-certificate: client.pem, client-key: client.key }} }}]\n"
        );
        fs::write(self.path("kubeconfig"), kubeconfig).unwrap();
        let [etcd, peers] = [(); 2].map(|()| format!("http://127.0.0.1:{}", free_port()));
        self.serve(&format!(
            "etcd --listen-client-urls={etcd} --advertise-client-urls={etcd} --listen-peer-urls={peers}"
        ));
        self.serve(&format!(
            "kube-apiserver --etcd-servers={etcd} --bind-address=127.0.0.1 --secure-port={port} --cert-dir=api
             --advertise-address=10.0.2.2 --service-cluster-ip-range=10.0.0.0/24 --authorization-mode=RBAC
             --client-ca-file=client.pem --kubelet-client-certificate=client.pem --kubelet-client-key=client.key
             --kubelet-preferred-address-types=Hostname --service-account-issuer=test
             --service-account-key-file=client.key --service-account-signing-key-file=client.key"
        ));
        self.wait_for("kubectl get --raw /readyz", "ok");
        let options = "--kubeconfig=kubeconfig --secure-port=0 --leader-elect=false";
        self.serve(&format!("kube-scheduler {options}"));
        self.serve(&format!(
            "kube-controller-manager {options} --root-ca-file=api/apiserver.crt --node-monitor-grace-period=15m
             --controllers=*,-serviceaccount-token-controller"
        ));
    }

    fn start_nodes(&mut self, api_port: u16) {
        let source = |name: &str| format!("{SOURCE}/guest-tests/kubernetes/{name}").into();
        for (file, name) in [
            (package("oci.tar"), "image.tar"),
            (tool("tools/kubernetes/bin/kubelet"), "kubelet"),
            (source("node.sh"), "node.sh"),
            (source("device_plugin.py"), "device_plugin.py"),
        ] {
            fs::copy(file, self.path(name)).unwrap();
        }
        let here = self.folder.path().display();
        let gpu = "example.org/gpu=/dev/dri/renderD128";
        for (number, renderer, gpu) in [(1, "software", gpu), (2, "2d", "")] {
            let (port, disk) = (free_port(), format!("{here}/disk-{number}"));
            run(Command::new("mkfs.ext4").args(["-q", "-L", "node", &disk, "20G"]));
            // With two CPUs, its emulated KVM has hung.
            let qemu = format!(
                "{} -smp 1 -m 6G -object memory-backend-memfd,id=more,size=6G,share=on -machine memory-backend=more
                 -drive file={disk},format=raw,if=none,id=node,cache=unsafe -device virtio-blk-pci,drive=node,addr=0x18
                 -virtfs local,security_model=none,path={here},mount_tag=cluster
                 -netdev user,id=host,hostfwd=tcp:127.0.1.{number}:{port}-:{port} -device virtio-net-pci,netdev=host
                 -netdev stream,id=pods,server={},addr.type=unix,addr.path={here}/pods
                 -device virtio-net-pci,netdev=pods,mac=52:54:00:00:01:0{number}",
                nested::CPU,
                if number == 1 { "on" } else { "off" },
            );
            let backend = &format!("--renderer {renderer} --no-vulkan");
            let setup = Setup { backend, qemu: &qemu, image: &NODE_IMAGE, ..HEADLESS };
            let mut node = Guest::launch(setup).booted();
            node.be_patient(PATIENCE);
            node.run("mkdir /cluster; mount -t 9p -o trans=virtio,msize=512000,cache=mmap cluster /cluster");
            node.run(&format!(
                "(sh /cluster/node.sh {number} {api_port} {port} example.org/kvm=/dev/kvm {gpu}; echo $? >/tmp/status) >/tmp/node.log 2>&1 &"
            ));
            self.nodes.push(node);
        }
        for node in &mut self.nodes {
            node.run("until [ -s /tmp/status ]; do sleep 3; done; grep -x 0 /tmp/status");
        }
        for node in [WITH_GPU, WITHOUT_GPU] {
            self.wait_for(&format!("kubectl get node {node} -o json"), "example.org/kvm");
        }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let _ = self.command("kubectl get --all-namespaces pods,events").status();
        }
    }
}
