//! The QEMU devices that can carry our GPU, and what each of them can do.

/// A QEMU release, such as `[11, 1, 0]`.
pub type Version = [u32; 3];

/// No earlier QEMU has vfio-user.
pub const VFIO_USER_SINCE: Version = [10, 0, 50];

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum GpuDevice {
    /// vhost-user-vga or -gpu-pci: in every QEMU, and the only one with a window; no blobs or Vulkan
    VhostUserGpu,
    /// vhost-user-test-device-pci, from QEMU 11.1: resizing and Vulkan on any driver, but Xorg only as root
    Generic,
    /// vfio-user-pci, from QEMU 10.1: resizing, Vulkan and OpenGL 4.5
    VfioUser,
}

/// One row of the table of devices.
pub struct DeviceFacts {
    /// The name that follows `-device`.
    pub driver: &'static str,
    /// The same device with a VGA card built in, which every firmware can draw on.
    pub vga_driver: Option<&'static str>,
    /// The QEMU release that users need for it. `None` if every release has it.
    pub needs_release: Option<&'static str>,
    /// It speaks vfio-user to the backend, and not vhost-user.
    pub is_vfio_user: bool,
    /// QEMU can show its screen in a window.
    pub has_window: bool,
    /// It is of PCI's display class. On any other device, Xorg starts only as root.
    pub is_display_class: bool,
    /// The first QEMU in which it has the shared memory that Vulkan needs. Builds on the way to a
    /// release are numbered from 50 after the one before.
    pub vulkan_since: Option<Version>,
}

impl GpuDevice {
    /// Whether a guest's Vulkan maps a GPU's own memory, which asks more of KVM than ordinary memory does.
    pub fn maps_gpu_memory(self) -> bool {
        self == Self::Generic
    }

    pub const fn facts(self) -> DeviceFacts {
        match self {
            Self::VhostUserGpu => DeviceFacts {
                driver: "vhost-user-gpu-pci",
                vga_driver: Some("vhost-user-vga"),
                needs_release: None,
                is_vfio_user: false,
                has_window: true,
                is_display_class: true,
                vulkan_since: None,
            },
            Self::Generic => DeviceFacts {
                driver: "vhost-user-test-device-pci",
                vga_driver: None,
                needs_release: Some("11.1"),
                is_vfio_user: false,
                has_window: false,
                is_display_class: false,
                // The device is in QEMU from 10.2, but has shared memory only from 11.1.
                vulkan_since: Some([11, 0, 50]),
            },
            Self::VfioUser => DeviceFacts {
                driver: "vfio-user-pci",
                vga_driver: None,
                needs_release: Some("10.1"),
                is_vfio_user: true,
                has_window: false,
                is_display_class: true,
                vulkan_since: Some(VFIO_USER_SINCE),
            },
        }
    }
}
