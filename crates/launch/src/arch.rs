//! What differs between the kinds of host. A guest has its host's architecture.

pub struct Arch {
    /// As Debian calls it.
    pub debian: &'static str,
    pub qemu: &'static str,
    pub qemu_package: &'static str,
    /// The machine of a throw-away guest.
    pub machine: &'static str,
    /// Without the features that cost more to emulate than they give.
    pub emulated_cpu: &'static str,
    pub serial_port: &'static str,
    /// Where a build of Linux leaves the kernel.
    pub kernel_in_tree: &'static str,
    /// A user's own VM may be a PC, with its VGA cards and its PS/2 keyboard.
    pub is_pc: bool,
}

pub const ARCH: Arch = if cfg!(target_arch = "aarch64") {
    Arch {
        debian: "arm64",
        qemu: "qemu-system-aarch64",
        qemu_package: "qemu-system-arm",
        machine: "virt,gic-version=max",
        emulated_cpu: "cortex-a72",
        serial_port: "ttyAMA0",
        kernel_in_tree: "arch/arm64/boot/Image",
        is_pc: false,
    }
} else {
    Arch {
        debian: "amd64",
        qemu: "qemu-system-x86_64",
        qemu_package: "qemu-system-x86",
        machine: "q35,sata=off,smbus=off,i8042=off,smm=off",
        emulated_cpu: "max,la57=off,smap=off,pku=off,pks=off,erms=off,fsrm=off",
        serial_port: "ttyS0",
        kernel_in_tree: "arch/x86/boot/bzImage",
        is_pc: true,
    }
};
