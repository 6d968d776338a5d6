//! The unit favours the daemon on a loaded node. These functions withhold that favour from the work
//! that does not keep a VIP alive.

use nix::unistd::Pid;
use rustix::process::{getpriority_process, setpriority_process};

/// Gives up any raised priority, for the calling thread and for whatever it starts.
pub fn give_up() {
    // On Linux each thread has its own nice value, and needs no privilege to raise it.
    if getpriority_process(None).is_ok_and(|nice| nice < 0) {
        let _ = setpriority_process(None, 0);
    }
}

/// Lets the kernel kill a child for lack of memory as readily as any other process.
pub fn expose_to_oom_killer(child: Pid) {
    // The child may have ended already.
    let _ = std::fs::write(format!("/proc/{child}/oom_score_adj"), "0");
}
