//! Jobs behave alike with and without a sandbox.
#![cfg(target_os = "linux")]

use std::{io::ErrorKind, time::Duration};

use ostler_process::{
    job::{Control, End, Flow, Job, NotRun},
    protocol::{Exit, Program},
    sandbox::Sandbox,
};

const LONG: Duration = Duration::from_secs(60);

fn both(script: &str) -> [Job; 2] {
    [None, Some(Sandbox::default())].map(|sandbox| {
        let (args, env) = (vec!["-c".into(), script.into()], [("PATH".into(), "/usr/bin:/bin".into())]);
        let program = Program { exec: "sh".into(), args, env: env.into_iter().collect(), cwd: "/".into(), sandbox };
        Job { program, input: Vec::new(), limit: LONG, control: Control::default() }
    })
}

#[test]
fn input_is_written_while_both_outputs_are_read() {
    for job in both("head -c 200000 /dev/zero >&2; cat; echo last >&2; exit 3") {
        let captured = Job { input: vec![b'x'; 1 << 20], ..job }.capture(1 << 20).unwrap();
        assert_eq!((captured.end, captured.out.len()), (End::Exited(Exit::Code(3)), 1 << 20));
        assert!(captured.err.ends_with(b"last\n") && captured.err.len() == 16 << 10);
    }
}

#[test]
fn a_grandchild_in_its_own_session_is_gone_on_return() {
    let name = format!("600.{}", std::process::id());
    for job in both(&format!("setsid sh -c 'echo up; exec sleep {name}' | head -n 1 & sleep 600")) {
        assert_eq!(job.run(|_, _| Flow::Stop).unwrap(), End::Stopped);
        let mut processes = std::fs::read_dir("/proc").unwrap().flatten();
        assert!(
            !processes.any(|it| std::fs::read_to_string(it.path().join("cmdline")).is_ok_and(|it| it.contains(&name)))
        );
    }
    for job in both("setsid sleep 600 & echo done") {
        let captured = job.capture(100).unwrap();
        assert_eq!((captured.end, &captured.out[..]), (End::Exited(Exit::Code(0)), &b"done\n"[..]));
    }
}

#[test]
fn each_way_of_being_cut_short_is_told_apart() {
    let waits = || both("echo up; sleep 600");
    for job in waits() {
        assert_eq!(Job { limit: Duration::from_millis(1), ..job }.capture(100).unwrap().end, End::TimedOut);
    }
    for job in waits() {
        assert_eq!(job.run(|_, _| Flow::Within(Duration::from_millis(1))).unwrap(), End::Stopped);
    }
    for job in waits() {
        let control = job.control.clone();
        let cancel_elsewhere = |_, _: &[u8]| {
            let control = control.clone();
            std::thread::spawn(move || control.cancel());
            Flow::Go
        };
        assert_eq!(job.run(cancel_elsewhere).unwrap(), End::Cancelled);
    }
    for job in both("yes") {
        let captured = job.capture(10).unwrap();
        assert_eq!((captured.end, captured.out.len()), (End::Stopped, 10));
    }
}

#[test]
fn a_program_that_cannot_start_is_no_sandbox_failure() {
    for (exec, kind) in [("no-such-program", ErrorKind::NotFound), ("/etc/passwd", ErrorKind::PermissionDenied)] {
        for mut job in both("") {
            job.program.exec = exec.into();
            assert!(matches!(job.capture(0), Err(NotRun::Spawn(error)) if error.kind() == kind));
        }
    }
    for job in both("echo 'bwrap: No permissions to create new namespace' >&2; exit 1") {
        assert_eq!(job.capture(0).unwrap().end, End::Exited(Exit::Code(1)));
    }
    for mut job in both("") {
        job.program.env.extend([("TEXT".into(), "a\0b".into())]);
        assert!(matches!(job.capture(0), Err(NotRun::Spawn(error)) if error.kind() == ErrorKind::InvalidInput));
    }
}
