//! Giving freed memory back to the system. Only glibc keeps it, and only glibc is asked.

/// Has freed memory kept for the next large frame, until [`release_free_memory`]. Call it before
/// any thread starts: glibc gives each a heap, and cannot be asked to shrink any but the first.
/// An operator's own `MALLOC_ARENA_MAX` leaves these settings as they are.
pub fn keep_memory_until_released() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    if std::env::var_os("MALLOC_ARENA_MAX").is_none() {
        for (setting, value) in [
            (libc::M_ARENA_MAX, 1),
            (libc::M_MMAP_THRESHOLD, 32 << 20),
            (libc::M_TRIM_THRESHOLD, 64 << 20),
        ] {
            #[expect(
                unsafe_code,
                reason = "no safe wrapper exists; it takes no pointer, and locks"
            )]
            unsafe {
                libc::mallopt(setting, value);
            }
        }
    }
}

/// Other threads' larger allocations wait meanwhile.
pub fn release_free_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[expect(unsafe_code, reason = "no safe wrapper exists; it takes no pointer, and locks")]
    unsafe {
        libc::malloc_trim(0);
    }
}
