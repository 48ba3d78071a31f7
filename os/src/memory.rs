//! Giving freed memory back to the system. Only glibc needs to be asked, so with musl these do nothing.

/// Makes glibc keep freed memory for the next large frame, until [`release_free_memory`]. Call it
/// before any thread starts: glibc gives each thread a heap, and can only shrink the first heap.
/// An operator's own `MALLOC_ARENA_MAX` leaves these settings as they are.
pub fn keep_memory_until_released() {
    #[cfg(target_env = "gnu")]
    if std::env::var_os("MALLOC_ARENA_MAX").is_none() {
        tune(libc::M_ARENA_MAX, 1);
        tune(libc::M_MMAP_THRESHOLD, 32 << 20);
        tune(libc::M_TRIM_THRESHOLD, 64 << 20);
    }
}

/// Makes glibc return each large block as soon as it is freed. Otherwise a process that
/// handles one long message in several forms would grow by all of them.
/// It also gives all threads one heap, so that each reuses what another has freed.
pub fn release_large_blocks_at_once() {
    #[cfg(target_env = "gnu")]
    {
        tune(libc::M_ARENA_MAX, 1);
        tune(libc::M_MMAP_THRESHOLD, 1 << 20);
    }
}

#[cfg(target_env = "gnu")]
#[expect(unsafe_code, reason = "no safe wrapper exists; it takes no pointer, and locks")]
fn tune(setting: libc::c_int, value: libc::c_int) {
    unsafe { libc::mallopt(setting, value) };
}

/// Returns free pages to the system. Other threads' larger allocations wait while it runs.
pub fn release_free_memory() {
    #[cfg(target_env = "gnu")]
    #[expect(unsafe_code, reason = "no safe wrapper exists; it takes no pointer, and locks")]
    unsafe {
        libc::malloc_trim(0);
    }
}
