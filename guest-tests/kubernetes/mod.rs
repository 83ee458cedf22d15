//! The Helm chart and the OCI image, on a cluster of two nodes.

mod cluster;

use std::collections::HashSet;
use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use serde_json::Value;
use virtgpud_container::test_support::TestImage;

use self::cluster::{Cluster, PATIENCE, WITH_GPU, WITHOUT_GPU};
use crate::harness::{Place, run};
use crate::root_images::busybox;
use crate::support::{Browser, PASSWORD, Picture, Process, SOURCE, ensure, eventually_within};

const VOLUMES: &str = "
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: PersistentVolume
    metadata: { name: state }
    spec: { capacity: { storage: 1Gi }, accessModes: [ReadWriteOnce], local: { path: /var/lib/node/state }, PLACE }
  - apiVersion: v1
    kind: PersistentVolume
    metadata: { name: disks }
    spec: { capacity: { storage: 1Gi }, accessModes: [ReadWriteMany], hostPath: { path: /cluster/disks } }
  - apiVersion: v1
    kind: PersistentVolumeClaim
    metadata: { name: disks }
    spec: { accessModes: [ReadWriteMany], resources: { requests: { storage: 1Gi } } }
";

/// Emulated twice over, Linux would not boot in time. So it gets the KVM that the node's CPU emulates.
const VALUES: &str = r#"
image: localhost/virtgpud:VERSION
defaults:
  { memoryMiB: 512, overheadMiB: 256, kvm: example.org/kvm, deviceGroups: [990], options: [--resolution=320x240, --exact-mode] }
vms:
  cube: { command: [kmscube], nodeSelector: { kubernetes.io/hostname: WITHOUT_GPU } }
  cad-1: &cad { gpu: example.org/gpu, kvm: '', claim: disks, disk: blue.img, qemuOptions: [-snapshot] }
  cad-2: *cad
"#;

const JOB: &str = r#"
jobs:
  ci:
    command: [sh, -c, "kmscube -c 1 | grep renderer; echo '$(HOME) $$'; exit 3"]
    nodeSelector: { kubernetes.io/hostname: WITH_GPU }
"#;

const JOB_IN_IMAGE: &str = r#"
jobs:
  own:
    rootImage: app.tar
    registrySecret: registry
    claim: disks
    options: [--resolution=320x240, --no-share]
    command: [sh, -c, "echo $ORIGIN; test ! -e /etc/debian_version && exit 4"]
    nodeSelector: { kubernetes.io/hostname: WITH_GPU }
"#;

/// Has the BIOS paint the screen blue, and halts. A guest that did more would starve its node.
const BOOT_SECTOR: &[u8] = b"\xb8\x00\x06\xb7\x10\x31\xc9\xba\x4f\x18\xcd\x10\xfa\xf4";

fn is_blue(screen: &Picture) -> bool {
    screen.count(0x0000a8) > 250_000
}

/// Shaded, on grey.
fn is_cube(screen: &Picture) -> bool {
    let grey = Picture::solid(8, 8, 0x808080);
    screen.count_colours() > 2000 && screen.crop([0, 0, 8, 8]).is_near(&grey, 3).is_ok()
}

#[test]
#[ignore = "long; run scripts/test kubernetes"]
fn vms_are_pods_behind_the_gateway() {
    let mut cluster = Cluster::start();
    make_volumes(&mut cluster);
    run(&mut helm(&cluster, "upgrade --install", ""));
    let (_forwarder, mut browser) = log_in(&cluster);
    // Nothing but the resource has put these on their node, and each sees the other's lease.
    for name in ["cad-1", "cad-2"] {
        open(&mut browser, name, "gpu", is_blue);
        assert_eq!(field(&cluster, name, "spec.nodeName"), WITH_GPU);
    }
    let gpus = run(&mut cluster.command("kubectl exec test-vm-cad-1-0 -- virtgpud gpus --json"));
    let gpus: Value = serde_json::from_str(&gpus).unwrap();
    let holders = gpus["gpus"][0]["vms"].as_array().unwrap();
    let mut names: Vec<_> = holders.iter().map(|it| it["name"].as_str().unwrap()).collect();
    names.sort();
    assert_eq!(names, ["cad-1", "cad-2"]);

    // The gateway is on the other node.
    open(&mut browser, "cube", "software", is_cube);
    let first = field(&cluster, "cube", "metadata.uid");
    run(&mut cluster.command("kubectl delete pod test-vm-cube-0"));
    let log = run_job(&cluster, "ci", JOB, 3);
    assert!(log.contains("virgl") && log.contains("$(HOME) $$"), "{log}");
    run_job_in_image(&cluster);
    open(&mut browser, "cube", "software", is_cube);
    assert_ne!(field(&cluster, "cube", "metadata.uid"), first);

    let first_tokens = tokens(&cluster);
    run(&mut helm(&cluster, "upgrade", "  cad-3: *cad"));
    browser.run("await page.goto(new URL('/', page.url()).href)");
    browser.wait_for_text("Insufficient example.org/gpu");
    browser.wait_for_element("[title=cube] img");
    browser.save_page("list");
    // The upgrade has kept the viewers' tokens, of which each VM has its own.
    assert_eq!(tokens(&cluster), first_tokens);
    assert_eq!(HashSet::from(first_tokens).len(), 3);
    open(&mut browser, "cad-1", "gpu", is_blue);
}

fn tokens(cluster: &Cluster) -> [String; 3] {
    ["cube", "cad-1", "cad-2"].map(|name| {
        run(&mut cluster
            .command(&format!("kubectl get secret test-vm-{name} -o jsonpath={{.data.token}}")))
    })
}

#[test]
#[ignore = "long; run scripts/test kubernetes"]
fn the_chart_renders_the_same_each_time_and_upgrades_with_jobs() {
    let cluster = Cluster::without_nodes();
    let with_class = "  other: { runtimeClassName: nvidia }";
    let [first, second] = [(); 2].map(|()| run(&mut helm(&cluster, "template", with_class)));
    assert_eq!(first, second);
    assert_eq!(first.matches(r#"runtimeClassName: "nvidia""#).count(), 1);

    let jobs_after = |values: &str| {
        run(&mut helm(&cluster, "upgrade --install", values));
        run(&mut cluster.command("kubectl get jobs -o jsonpath={.items[*].metadata.name}"))
    };
    assert_eq!([jobs_after(JOB), jobs_after(JOB)], ["test-job-ci"; 2]);
    let changed = JOB.replace("exit 3", "exit 4");
    let [first, second] = [jobs_after(&changed), jobs_after(&changed)];
    assert!(
        first == second && first.starts_with("test-job-ci-") && !first.contains(' '),
        "{first}"
    );
}

/// Runs a Job outside the release, as the manual has it. Returns its log.
fn run_job(cluster: &Cluster, name: &str, values: &str, exit_status: u8) -> String {
    let job = run(&mut helm(cluster, "template --show-only templates/jobs.yaml", values));
    fs::write(cluster.path("job.yaml"), job).unwrap();
    run(&mut cluster.command("kubectl create -f job.yaml"));
    let ask = format!(
        "kubectl get pods -l job-name=test-job-{name} -o jsonpath={{..exitCode}},{{..reason}}"
    );
    let status = cluster.wait_for(&ask, "Error");
    let log = run(&mut cluster.command(&format!("kubectl logs job/test-job-{name}")));
    assert!(status.starts_with(&format!("{exit_status},")), "{status}: {log}");
    log
}

fn run_job_in_image(cluster: &Cluster) {
    let mut image = TestImage::new([busybox(&Place::new()).finish()]);
    image.environment = vec!["ORIGIN=from the image".into()];
    fs::write(cluster.path("disks/app.tar"), image.oci_archive()).unwrap();
    run(&mut cluster.command(
        "kubectl create secret docker-registry registry --docker-username=user --docker-password=secret",
    ));
    let log = run_job(cluster, "own", JOB_IN_IMAGE, 4);
    assert!(log.contains("from the image"), "{log}");
}

fn make_volumes(cluster: &mut Cluster) {
    fs::create_dir(cluster.path("disks")).unwrap();
    let disk = [BOOT_SECTOR, &[0; 510][BOOT_SECTOR.len()..], &[0x55, 0xaa], &[0; 1 << 20]].concat();
    fs::write(cluster.path("disks/blue.img"), disk).unwrap();
    cluster.nodes[0].run("mkdir /var/lib/node/state");
    let place = format!(
        "nodeAffinity: {{ required: {{ nodeSelectorTerms: [matchExpressions: [{{ key: kubernetes.io/hostname, operator: In, values: [{WITH_GPU}] }}]] }} }}"
    );
    fs::write(cluster.path("volumes.yaml"), VOLUMES.replace("PLACE", &place)).unwrap();
    run(&mut cluster.command("kubectl apply -f volumes.yaml"));
}

/// `more` goes on from [`VALUES`].
fn helm(cluster: &Cluster, words: &str, more: &str) -> Command {
    let values = (VALUES.to_owned() + more).replace("VERSION", env!("CARGO_PKG_VERSION"));
    let values = values.replace("WITH_GPU", WITH_GPU).replace("WITHOUT_GPU", WITHOUT_GPU);
    fs::write(cluster.path("values.yaml"), values).unwrap();
    let mut command = cluster.command(&format!("helm {words} -f values.yaml test"));
    command.arg(format!("{SOURCE}/packaging/chart"));
    command
}

/// As the chart's notes say.
fn log_in(cluster: &Cluster) -> (Process, Browser) {
    cluster.wait_for("kubectl get pod test-gateway-0", "1/1");
    fs::write(cluster.path("password"), PASSWORD).unwrap();
    let mut add = cluster.command(
        "kubectl exec -i test-gateway-0 -- virtgpud gateway user add alice --may-control *",
    );
    run(add.stdin(fs::File::open(cluster.path("password")).unwrap()));
    let mut forward =
        cluster.command("kubectl port-forward --address 127.0.0.1 service/test-gateway :https");
    let mut forwarder = Process::start(forward.stdout(Stdio::piped()));
    let line =
        BufReader::new(forwarder.0.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
    let mut browser = Browser::start();
    browser.run(&format!("page.setDefaultTimeout({})", PATIENCE.as_millis()));
    browser.log_in(&format!("https://{}/", line.split(' ').nth(2).unwrap()), "alice");
    browser.wait_for_element(".machine");
    (forwarder, browser)
}

fn field(cluster: &Cluster, vm: &str, path: &str) -> String {
    run(&mut cluster.command(&format!("kubectl get pod test-vm-{vm}-0 -o jsonpath={{.{path}}}")))
}

/// Opens a console, and waits for its picture. Its card must then name `renderer`.
#[track_caller]
fn open(browser: &mut Browser, name: &str, renderer: &str, is_right: impl Fn(&Picture) -> bool) {
    browser.run(&format!("await page.goto(new URL('/m/{name}/', page.url()).href)"));
    eventually_within(PATIENCE, || {
        browser.canvas().checked(&format!("-{name}.png"), |it| {
            ensure(is_right(it), || format!("{name} is not shown"))
        })
    });
    eventually_within(PATIENCE, || {
        let list = browser.evaluate("fetch('/api/machines').then((answer) => answer.json())");
        let mut cards = list["machines"].as_array().unwrap().iter();
        ensure(cards.any(|it| it["name"] == name && it["renderer"] == renderer), || {
            list.to_string()
        })
    });
}
