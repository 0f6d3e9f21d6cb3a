//! Named points at which a test ends or freezes the process, or holds up one task.

/// With the `failpoints` feature, `TIDEMARK_FAILPOINT=NAME:N:SIGNAL` sends the process that signal
/// the Nth time that it passes here.
#[cfg(feature = "failpoints")]
pub fn pass(name: &str) {
    use std::sync::atomic::{AtomicU32, Ordering};
    static PASSES: AtomicU32 = AtomicU32::new(0);
    let setting = std::env::var("TIDEMARK_FAILPOINT").unwrap_or_default();
    if let [wanted, count, signal] = setting.split(':').collect::<Vec<_>>()[..]
        && wanted == name
        && count.parse() == Ok(PASSES.fetch_add(1, Ordering::Relaxed) + 1)
    {
        let script = r#"kill -s "$0" "$PPID""#;
        std::process::Command::new("sh").args(["-c", script, signal]).status().expect("sh runs");
    }
}

/// With the `failpoints` feature, waits while the folder `TIDEMARK_GATES` has a file of this name.
pub async fn gate(name: &str) {
    let folder = cfg!(feature = "failpoints").then(|| std::env::var_os("TIDEMARK_GATES")).flatten();
    while folder.as_ref().is_some_and(|folder| std::path::Path::new(folder).join(name).exists()) {
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
    }
}

/// The current time. With the `failpoints` feature, plus the duration in `TIDEMARK_CLOCK_OFFSET`.
pub fn read_clock() -> jiff::Timestamp {
    let setting = cfg!(feature = "failpoints").then(|| std::env::var("TIDEMARK_CLOCK_OFFSET").ok());
    let offset = setting.flatten().and_then(|text| text.parse::<jiff::SignedDuration>().ok());
    jiff::Timestamp::now() + offset.unwrap_or_default()
}

#[cfg(not(feature = "failpoints"))]
pub fn pass(_name: &str) {}
