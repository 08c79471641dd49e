//! Gives freed memory back to the system.

/// glibc returns only the end of its heap by itself, so one live path can hold on to all before it.
pub fn release() {
    #[cfg(target_env = "gnu")]
    #[allow(unsafe_code)]
    // SAFETY: it takes no pointer, and only hands the kernel pages that are free.
    unsafe {
        libc::malloc_trim(0);
    }
}
