<!-- A libvirt domain with Vulkan and OpenGL 4.5, for QEMU 10.1 or later. docs/libvirt.md has the steps;
     libvirt-vfio-user.conf goes with it. -->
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
    <!-- The card for the boot screen hides the memory of SMM. -->
    <smm state="off"/>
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
    <video>
      <model type="none"/>
    </video>
    <!-- Beside a vfio-user device, a balloon frees no memory. -->
    <memballoon model="none"/>
  </devices>
  <!-- libvirt has no element for a second monitor, an ISA card, or vfio-user. -->
  <qemu:commandline>
    <qemu:arg value="-qmp"/>
    <qemu:arg value="unix:/run/virtgpud/desktop/qmp.sock"/>
    <qemu:arg value="-device"/>
    <qemu:arg value="isa-vga"/>
    <qemu:arg value="-device"/>
    <qemu:arg value='{"driver":"vfio-user-pci","bus":"pcie.0","addr":"0x17","socket":{"type":"unix","path":"/run/virtgpud/desktop/gpu.sock"}}'/>
    <qemu:arg value="-device"/>
    <qemu:arg value='{"driver":"vfio-user-pci","bus":"pcie.0","addr":"0x18","socket":{"type":"unix","path":"/run/virtgpud/desktop/keyboard.sock"}}'/>
    <qemu:arg value="-device"/>
    <qemu:arg value='{"driver":"vfio-user-pci","bus":"pcie.0","addr":"0x19","socket":{"type":"unix","path":"/run/virtgpud/desktop/tablet.sock"}}'/>
    <qemu:arg value="-device"/>
    <qemu:arg value='{"driver":"vfio-user-pci","bus":"pcie.0","addr":"0x1a","socket":{"type":"unix","path":"/run/virtgpud/desktop/sound.sock"}}'/>
    <qemu:arg value="-device"/>
    <qemu:arg value='{"driver":"vfio-user-pci","bus":"pcie.0","addr":"0x1b","socket":{"type":"unix","path":"/run/virtgpud/desktop/agent.sock"}}'/>
  </qemu:commandline>
</domain>
