//! The one ioctl of KVM that we need.

use std::fs::File;
use std::os::fd::AsRawFd;

const KVM_CHECK_EXTENSION: u32 = 0xae03;

/// Asks `/dev/kvm` about a `KVM_CAP_` number. The answer is positive if KVM has that capability.
pub fn kvm_extension(kvm: &File, capability: u32) -> i32 {
    let capability = libc::c_ulong::from(capability);
    // SAFETY: this ioctl takes a number, and touches no memory.
    unsafe { libc::ioctl(kvm.as_raw_fd(), KVM_CHECK_EXTENSION as _, capability) }
}
