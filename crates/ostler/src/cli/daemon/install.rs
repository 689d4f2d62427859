//! The service that runs `ostler daemon run` for this user.

use std::path::{Path, PathBuf};

use etcetera::{BaseStrategy, base_strategy::Xdg};
use ostler::{Client, Error, ErrorKind, Result};
use ostler_core::{Context, manifest::Os};
use ostler_process::files::{self, Keep};

use super::{GRACE, GRACE_MARGIN};
use crate::cli::output;

/// What marks a file as ours to replace or remove.
const SIGNATURE: &str = "Written by `ostler daemon install`.";
const UNIT: &str = "ostler.service";

/// Have the daemon start at login or boot, and bring back the agents that were running
///
/// This writes and enables a systemd user unit, or on macOS a launchd agent, for this binary and this state folder.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// Print the file, and change nothing
    #[arg(long)]
    print: bool,
}

#[derive(clap::Args, Default)]
pub struct Target {
    /// The service manager (default: launchd on macOS, else systemd)
    #[arg(long, value_enum)]
    manager: Option<Manager>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Manager {
    Systemd,
    Launchd,
}

impl Target {
    fn manager(&self) -> Manager {
        self.manager.unwrap_or(if Os::here() == Os::MacOs { Manager::Launchd } else { Manager::Systemd })
    }

    pub fn file(&self) -> Result<PathBuf> {
        let folders = Xdg::new().cannot("find your home folder")?;
        Ok(match self.manager() {
            Manager::Systemd => folders.config_dir().join("systemd/user").join(UNIT),
            Manager::Launchd => folders.home_dir().join("Library/LaunchAgents/ostler.plist"),
        })
    }

    /// The link that `systemctl enable` would make. Making it here needs no running manager.
    fn link(&self, file: &Path) -> Option<PathBuf> {
        (self.manager() == Manager::Systemd).then(|| file.with_file_name("default.target.wants").join(UNIT))
    }
}

/// What an earlier install wrote. Anyone else's file is refused.
fn earlier(file: &Path) -> Result<Option<String>> {
    let text = file.exists().then(|| files::read_text(file, 1 << 20)).transpose().cannot("read the service")?;
    if text.as_ref().is_some_and(|text| !text.contains(SIGNATURE)) {
        let error = ErrorKind::Conflict.error(format!("{} was not written by Ostler", file.display()));
        return Err(error.hint("move it away first"));
    }
    Ok(text)
}

fn plain(path: &Path) -> Result<&str> {
    let text = path.to_str().filter(|text| !text.contains(char::is_control));
    text.ok_or_else(|| Error::failed(format!("a service cannot name {path:?}")).hint("use a path of plain text"))
}

fn unit(program: &str, state: &str) -> Result<String> {
    if program.contains(['"', '\'', '\\']) {
        let error = Error::failed(format!("systemd cannot run {program}, whose path has a quote or a backslash"));
        return Err(error.hint("move the binary"));
    }
    let quoted = |text: &str| format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('%', "%%"));
    let (program, state) = (quoted(program), quoted(&format!("OSTLER_STATE_DIR={state}")));
    Ok(format!(
        "# {SIGNATURE} Keep changes of your own in `systemctl --user edit ostler`.
[Unit]
Description=Ostler, which supervises and meters AI agents

[Service]
Type=exec
ExecStart={program} daemon run --grace {GRACE}
Environment={state}
EnvironmentFile=-%E/ostler/daemon.env
Restart=on-failure
RestartSec=5
# Only Ostler gets TERM, so that it can drain the agents and record their last usage.
KillMode=mixed
TimeoutStopSec={}
# An agent that runs out of memory must not take the others with it.
OOMPolicy=continue
TasksMax=infinity

[Install]
WantedBy=default.target
",
        GRACE + GRACE_MARGIN
    ))
}

fn property_list(program: &str, state: &str) -> String {
    let [program, state] =
        [program, state].map(|text| text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"));
    format!(
        r#"<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE plist PUBLIC "-//Apple//DTD PLIST 1.0//EN" "http://www.apple.com/DTDs/PropertyList-1.0.dtd">
<!-- {SIGNATURE} -->
<plist version="1.0">
<dict>
  <key>Label</key><string>ostler</string>
  <key>ProgramArguments</key>
  <array><string>{program}</string><string>daemon</string><string>run</string></array>
  <key>EnvironmentVariables</key><dict><key>OSTLER_STATE_DIR</key><string>{state}</string></dict>
  <key>RunAtLoad</key><true/>
  <key>KeepAlive</key><dict><key>SuccessfulExit</key><false/></dict>
  <key>ExitTimeOut</key><integer>{}</integer>
</dict>
</plist>
"#,
        GRACE + GRACE_MARGIN
    )
}

/// This binary, by its name on PATH if it has one there: a package's link outlasts the version that it leads to.
fn lasting_path() -> Result<PathBuf> {
    let real = std::env::current_exe().and_then(|path| path.canonicalize()).cannot("find this program")?;
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut named = std::env::split_paths(&path).map(|folder| folder.join("ostler"));
    Ok(named.find(|name| name.is_absolute() && name.canonicalize().is_ok_and(|it| it == real)).unwrap_or(real))
}

pub fn install(client: &Client, Args { target, print }: Args) -> Result<()> {
    let program = lasting_path()?;
    let (program, state) = (plain(&program)?, plain(client.state_dir())?);
    let text = match target.manager() {
        Manager::Systemd => unit(program, state)?,
        Manager::Launchd => property_list(program, state),
    };
    if print {
        output::write(text.as_bytes());
        return Ok(());
    }
    let file = target.file()?;
    let replaces = earlier(&file)?.is_some_and(|earlier| earlier != text);
    files::replace(&file, text.as_bytes(), Keep::Forever).cannot("write the service")?;
    if let Some(link) = target.link(&file) {
        let made = link.parent().map_or(Ok(()), files::create_dir).and_then(|()| files::remove(&link));
        made.and_then(|()| std::os::unix::fs::symlink(&file, &link)).cannot("enable the service")?;
    }
    say!("✓ Installed {}", file.display());
    if replaces {
        output::note(format_args!("it replaces a service that differed; this one runs {program} in {state}"));
    }
    output::note(match target.manager() {
        Manager::Systemd => {
            "it starts at your next login\n  \
             to start it now:       systemctl --user daemon-reload && systemctl --user start ostler\n  \
             to start it at boot:   loginctl enable-linger"
        }
        Manager::Launchd => {
            "it starts at your next login\n  \
             to start it now:   launchctl bootstrap gui/$(id -u) ~/Library/LaunchAgents/ostler.plist"
        }
    });
    Ok(())
}

pub fn uninstall(target: Target) -> Result<()> {
    let file = target.file()?;
    if earlier(&file)?.is_none() {
        say!("✓ No service is installed");
        return Ok(());
    }
    target.link(&file).iter().chain([&file]).try_for_each(|path| files::remove(path)).cannot("remove the service")?;
    say!("✓ Removed {}", file.display());
    output::note("a daemon that is running goes on; `ostler daemon stop` stops it");
    Ok(())
}
