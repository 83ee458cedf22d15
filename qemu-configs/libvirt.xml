<!-- A libvirt domain whose GPU is virtgpud. docs/libvirt.md has the steps; libvirt.toml goes with it. -->
<domain type="kvm" xmlns:qemu="http://libvirt.org/schemas/domain/qemu/1.0">
  <name>desktop</name>
  <memory unit="GiB">2</memory>
  <memoryBacking>
    <source type="memfd"/>
    <access mode="shared"/>
  </memoryBacking>
  <os>
    <type arch="x86_64" machine="q35">hvm</type>
  </os>
  <features>
    <acpi/>
  </features>
  <!-- Linux wakes from a sleep without its screen, so neither ACPI nor systemd offers one. -->
  <pm>
    <suspend-to-mem enabled="no"/>
  </pm>
  <sysinfo type="fwcfg">
    <entry name="opt/io.systemd.credentials/tmpfiles.extra">f /run/systemd/sleep.conf.d/50-virtgpud.conf 0644 - - - [Sleep]\nAllowSuspend=no\nAllowHibernation=no\n</entry>
  </sysinfo>
  <cpu mode="maximum"/>
  <devices>
    <disk type="file">
      <driver type="qcow2"/>
      <source file="/var/lib/libvirt/images/desktop.qcow2"/>
      <target dev="vda" bus="virtio"/>
    </disk>
    <!-- There is no graphics element: QEMU's VNC server refuses this device, and virtgpud has its own. -->
    <video>
      <driver name="vhostuser"/>
      <model type="virtio">
        <acceleration accel3d="yes"/>
      </model>
    </video>
    <channel type="unix">
      <source mode="connect" path="/run/virtgpud/desktop.agent">
        <reconnect enabled="yes" timeout="1"/>
      </source>
      <target type="virtio" name="com.redhat.spice.0"/>
    </channel>
  </devices>
  <!-- libvirt has no element for a second monitor, or for vhost-user input or sound. -->
  <qemu:commandline>
    <qemu:arg value="-qmp"/>
    <qemu:arg value="unix:/run/virtgpud/desktop.qmp"/>
    <qemu:arg value="-chardev"/>
    <qemu:arg value="socket,id=keyboard,path=/run/virtgpud/desktop.keyboard"/>
    <qemu:arg value="-device"/>
    <qemu:arg value="vhost-user-input-pci,chardev=keyboard,bus=pcie.0,addr=0x18"/>
    <qemu:arg value="-chardev"/>
    <qemu:arg value="socket,id=tablet,path=/run/virtgpud/desktop.tablet"/>
    <qemu:arg value="-device"/>
    <qemu:arg value="vhost-user-input-pci,chardev=tablet,bus=pcie.0,addr=0x19"/>
    <qemu:arg value="-chardev"/>
    <qemu:arg value="socket,id=sound,path=/run/virtgpud/desktop.sound"/>
    <qemu:arg value="-device"/>
    <qemu:arg value="vhost-user-snd-pci,chardev=sound,bus=pcie.0,addr=0x1a"/>
  </qemu:commandline>
</domain>
