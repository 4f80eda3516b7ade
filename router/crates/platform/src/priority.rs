//! Letting calls and searches run before a thread that works in the background.

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Priority {
    /// Someone may be waiting for it.
    Low,
    /// It gives way at once to any other thread, and all but stops on a busy machine.
    Idle,
}

/// For good, since raising a priority again takes privileges. A refusal leaves it as it was.
#[allow(unsafe_code)]
pub fn lower_thread_priority(_priority: Priority) {
    #[cfg(target_os = "linux")]
    {
        // On Linux this is the thread's own, despite the name.
        let _ = rustix::process::setpriority_process(None, 10);
        if _priority == Priority::Idle {
            // SAFETY: all zeros are valid parameters, and the call only reads them.
            unsafe {
                libc::pthread_setschedparam(libc::pthread_self(), libc::SCHED_IDLE, &std::mem::zeroed())
            };
        }
    }
    // The class below this one would keep the thread on the slow cores, even on an idle machine.
    #[cfg(target_os = "macos")]
    // SAFETY: it takes only numbers.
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
    fn only_the_calling_thread_gives_way() {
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
        assert_eq!(
            [after(Priority::Idle), after(Priority::Low), policy()],
            [libc::SCHED_IDLE, before, before]
        );
    }
}
