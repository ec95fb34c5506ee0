//! Keeping a long-running agent's memory flat.

/// glibc gives threads up to eight arenas for each core, and each keeps what its busiest thread
/// ever needed. Restarted components get new threads, so memory would rise from reload to reload.
///
/// Call it before any thread starts. `MALLOC_ARENA_MAX` overrides it.
pub fn limit_arenas() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    if std::env::var_os("MALLOC_ARENA_MAX").is_none() {
        const ARENAS: libc::c_int = 2;
        // SAFETY: it takes no pointer, and no other thread is allocating yet.
        #[allow(unsafe_code)]
        unsafe {
            libc::mallopt(libc::M_ARENA_MAX, ARENAS)
        };
    }
}
