//! Features of the CPU that speed up the loops over pixels.

/// Runs `work` compiled for AVX2, if the CPU has that.
///
/// Only the code that is inlined into `work` gains, so mark what it calls with `#[inline]`.
#[inline(always)]
pub fn with_wide_vectors<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn wide<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: the CPU has the feature.
        return unsafe { wide(work) };
    }
    work()
}

/// Asks the CPU to load `bytes` from `start` into its cache. The address need not be valid.
#[inline(always)]
pub fn prefetch(start: *const u8, bytes: usize) {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        const CACHE_LINE_BYTES: usize = 64;
        for offset in (0..bytes).step_by(CACHE_LINE_BYTES) {
            // SAFETY: a prefetch is only a hint, and never faults.
            unsafe { _mm_prefetch::<_MM_HINT_T1>(start.wrapping_add(offset).cast()) };
        }
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = (start, bytes);
}
