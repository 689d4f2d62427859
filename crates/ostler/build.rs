//! Stamps the build with the time of its source, which orders two builds of one version.

use std::{process::Command, time::SystemTime};

fn git(args: &[&str]) -> Option<String> {
    let output = Command::new("git").arg("--no-optional-locks").args(args).args(["--", ".."]).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().into())
}

/// So that an old commit stays old, whenever it is built.
fn commit_time() -> Option<u64> {
    git(&["status", "--porcelain"]).filter(String::is_empty)?;
    git(&["log", "-1", "--format=%ct"])?.parse().ok()
}

fn main() {
    let given = std::env::var("SOURCE_DATE_EPOCH").ok().and_then(|seconds| seconds.parse().ok());
    let now = || SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs());
    println!("cargo::rustc-env=OSTLER_SOURCE_TIME={}", given.or_else(commit_time).unwrap_or_else(now));
    println!("cargo::rerun-if-env-changed=SOURCE_DATE_EPOCH");
    println!("cargo::rerun-if-changed=..");
}
