//! Which of two binaries is the newer.

/// `build` is `VERSION+SECONDS`, with the time of its source. One that cannot be read is older than any other.
fn rank(build: &str) -> Option<(Vec<u64>, bool, u64)> {
    let (version, time) = build.rsplit_once('+')?;
    let numbers = version.split('-').next()?.split('.').map(|number| number.parse().ok()).collect::<Option<_>>()?;
    Some((numbers, !version.contains('-'), time.parse().ok()?))
}

pub fn is_newer(build: &str, than: &str) -> bool {
    rank(build) > rank(than)
}

#[test]
fn the_version_decides_and_then_the_time() {
    let builds = ["", "0.1.0+9", "0.1.0+10", "0.9.0+5", "0.10.0-rc.1+7", "0.10.0+1", "1.0.0+0"];
    for (place, build) in builds.iter().enumerate() {
        for (other_place, other) in builds.iter().enumerate() {
            assert_eq!(is_newer(build, other), place > other_place, "{build} and {other}");
        }
    }
}
