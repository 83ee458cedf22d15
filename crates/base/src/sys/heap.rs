//! How much memory the process keeps from the kernel.

/// Returns free memory to the kernel. glibc would keep the most that each thread has ever needed.
pub fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: malloc_trim takes the allocator's locks, and touches only what is free.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Makes each allocation of a MiB or more go back to the kernel when it is freed.
///
/// By default, glibc raises that threshold when the first such block is freed, and keeps later ones.
pub fn keep_no_large_blocks() {
    #[cfg(target_env = "gnu")]
    // SAFETY: mallopt takes the allocator's lock, and only changes a setting.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
    }
}

/// The size of a page of memory. rustix would read this from a file that the sandbox hides.
pub fn page_bytes() -> u64 {
    // SAFETY: sysconf has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) }.cast_unsigned()
}
