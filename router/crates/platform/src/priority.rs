//! Lowers the priority of background threads, so that calls and searches run first.

/// A scheduling priority below the normal one.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Priority {
    /// The priority for background work that someone may be waiting for.
    Low,
    /// The thread yields at once to any other thread, and makes almost no progress on a busy machine.
    Idle,
}

/// Lowers the calling thread's priority permanently, because raising it again needs privileges. If the system
/// refuses, the priority stays unchanged.
#[allow(unsafe_code)]
pub fn lower_thread_priority(_priority: Priority) {
    #[cfg(target_os = "linux")]
    {
        // Despite its name, this call changes only the calling thread's priority on Linux.
        let _ = rustix::process::setpriority_process(None, 10);
        if _priority == Priority::Idle {
            // SAFETY: a zeroed `sched_param` is valid, and the call only reads it.
            unsafe {
                libc::pthread_setschedparam(libc::pthread_self(), libc::SCHED_IDLE, &std::mem::zeroed())
            };
        }
    }
    // The next lower class would confine the thread to the efficiency cores, even on an idle machine.
    #[cfg(target_os = "macos")]
    // SAFETY: the call takes no pointers.
    unsafe {
        libc::pthread_set_qos_class_self_np(libc::qos_class_t::QOS_CLASS_UTILITY, 0);
    }
    #[cfg(windows)]
    {
        use windows_sys::Win32::System::Threading::{
            GetCurrentThread, SetThreadPriority, THREAD_PRIORITY_BELOW_NORMAL, THREAD_PRIORITY_IDLE,
        };
        let level =
            if _priority == Priority::Idle { THREAD_PRIORITY_IDLE } else { THREAD_PRIORITY_BELOW_NORMAL };
        // SAFETY: the handle of the current thread is always valid.
        unsafe { SetThreadPriority(GetCurrentThread(), level) };
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn only_the_calling_threads_priority_is_lowered() {
        let policy = || {
            let stat = std::fs::read_to_string("/proc/thread-self/stat").unwrap();
            stat.rsplit(')').next().unwrap().split_whitespace().nth(38).unwrap().parse::<i32>().unwrap()
        };
        let after = |priority| {
            let lowered = move || {
                lower_thread_priority(priority);
                policy()
            };
            std::thread::spawn(lowered).join().unwrap()
        };
        let before = policy();
        assert_eq!(after(Priority::Idle), libc::SCHED_IDLE);
        assert_eq!(after(Priority::Low), before);
        assert_eq!(policy(), before);
    }
}
