# The image of scripts/package, under the name that your nodes can pull.
image: virtgpud:0.1.0
imagePullSecrets: []

# Each VM by its name, with any of the keys of `defaults`.
vms: {}
# Each Job by its name, with a `command` and any of the same keys.
jobs: {}

defaults:
  # The guest's RAM, in MiB. The Pod asks for `overheadMiB` more, for QEMU and the renderer.
  memoryMiB: 2048
  overheadMiB: 1024
  cpus: 1
  # A PersistentVolumeClaim, which is mounted at /data, the working folder.
  claim: ""
  # The disk image in that volume to boot. Without one, the VM is the throw-away guest of `virtgpud run`.
  disk: ""
  # What that guest runs. A VM that has none runs a terminal on a Wayland desktop.
  command: []
  # The container image in which that command runs: a registry's reference, or an archive or folder in the volume.
  rootImage: ""
  # The login for its registry, as a Secret of the type kubernetes.io/dockerconfigjson.
  registrySecret: ""
  # Further options for virtgpud and, with a disk, for QEMU.
  options: []
  qemuOptions: []
  # The resource of a device plugin, such as gpu.intel.com/i915. Without one, 3D is rendered on the CPU.
  gpu: ""
  # The resource that gives /dev/kvm, such as devices.kubevirt.io/kvm. Without one, the CPU is emulated.
  kvm: ""
  # The groups that own those devices on the nodes.
  deviceGroups: []
  # Mount the node's own /dev/dri in a Pod with a GPU, so that all VMs of a node see each other's leases.
  # Pod Security's baseline forbids it.
  shareLeases: true
  # A RuntimeClass, such as nvidia, which that vendor's GPUs need on some clusters.
  runtimeClassName: ""
  nodeSelector: {}
  tolerations: []

gateway:
  # Added to its config file: rules, [openid], further machines.
  config: ""
  # A Secret with the files that those name. It is mounted at /etc/virtgpud/files.
  secret: ""
  # Where browsers find it.
  site: ""
  # A Secret of the type kubernetes.io/tls. Without one, the gateway makes a certificate of its own.
  tlsSecret: ""
  service:
    type: ClusterIP
    port: 443
  # The volume for its users, links and audit log.
  storage:
    size: 1Gi
    className: null
