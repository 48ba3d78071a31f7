//! A confined command from its approval to its result, beside bare bubblewrap with the same mounts.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::shell::Shell;
use crate::peer::Peer;
use crate::runs::{Goal, interleaved, ratio_row};
use crate::{Plan, median, milliseconds_since, table_head};

const COMMAND: &str = "echo ran";
const LIST_MOUNTS: &str = "cat /proc/self/mountinfo";
const LIST_LINKS: &str = r"find / -xdev -type l -printf '%l\n%p\n'";
/// Starts bubblewrap for each line that it reads. A shell starts programs faster than the benchmark
/// can as another user.
const REPEAT: &str = r#"while read -r _; do bwrap "$@"; echo $?; done"#;

/// A line of `mountinfo`.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Mount {
    place: String,
    is_read_only: bool,
}

/// Each mount, with the type of its file system if that was made for it.
fn parse_mounts(mountinfo: &str) -> Result<Vec<(Mount, Option<&str>)>> {
    fn parse(line: &str) -> Option<(Mount, Option<&str>)> {
        let (ours, kernels) = line.split_once(" - ")?;
        let [_, _, _, root, place, options, ..] = ours.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        let mount = Mount { place: place.into(), is_read_only: options.starts_with("ro") };
        Some((mount, kernels.split(' ').next().filter(|_| root == "/")))
    }
    mountinfo.lines().map(|line| parse(line).with_context(|| format!("no mount: {line}"))).collect()
}

/// Arguments that make the mounts and links which the sandbox is seen to have.
fn bare_arguments(mountinfo: &str, links: &str) -> Result<Vec<String>> {
    let mut args = vec!["--unshare-all", "--die-with-parent", "--new-session"];
    let (mounts, mut at_the_end) = (parse_mounts(mountinfo)?, Vec::new());
    for (Mount { place, is_read_only }, kind) in &mounts {
        let place = place.as_str();
        match (place, kind) {
            ("/", _) => {}
            ("/proc", _) => args.extend(["--proc", place]),
            ("/dev", _) => args.extend(["--dev", place]),
            (_, Some("tmpfs")) => args.extend(["--tmpfs", place]),
            // `--dev` makes these.
            _ if place.starts_with("/dev/") => continue,
            _ => {
                // Any file does for one that the gateway has made up.
                let source = if Path::new(place).exists() { place } else { "/etc/passwd" };
                args.extend([if *is_read_only { "--ro-bind" } else { "--bind" }, source, place]);
                continue;
            }
        }
        at_the_end.extend(is_read_only.then_some(["--remount-ro", place]).into_iter().flatten());
    }
    let links: Vec<_> = links.lines().collect();
    args.extend(links.chunks_exact(2).flat_map(|link| ["--symlink", link[0], link[1]]));
    Ok(args.into_iter().chain(at_the_end).chain(["/bin/bash", "-c"]).map(String::from).collect())
}

/// Returns what runs [`COMMAND`] in bare bubblewrap for each line, once its mounts are seen to be the same.
fn start_bare(shell: &mut Shell) -> Result<(Peer, usize)> {
    let (mountinfo, links) = (shell.run(LIST_MOUNTS)?.0, shell.run(LIST_LINKS)?.0);
    let args = bare_arguments(&mountinfo, &links)?;
    let bare = shell.outside("bwrap").args(&args).arg(LIST_MOUNTS).output()?;
    ensure!(bare.status.success(), "bwrap failed: {}", String::from_utf8_lossy(&bare.stderr));
    let mounts_in = |text| -> Result<BTreeSet<_>> {
        Ok(parse_mounts(text)?.into_iter().map(|(mount, _)| mount).collect())
    };
    let (ours, its) = (mounts_in(&mountinfo)?, mounts_in(str::from_utf8(&bare.stdout)?)?);
    let different: Vec<_> = ours.symmetric_difference(&its).collect();
    ensure!(different.is_empty(), "bare bubblewrap's mounts differ: {different:?}");
    let peer = Peer::spawn(shell.outside("sh").args(["-c", REPEAT, "sh"]).args(args).arg(COMMAND))?;
    Ok((peer, ours.len()))
}

pub(super) fn compare(plan: &Plan) -> Result<bool> {
    let mut shell = Shell::start(plan, "")?;
    let (mut bare, mounts) = start_bare(&mut shell)?;
    let mut milliseconds = |is_bare: bool| {
        if !is_bare {
            let (output, milliseconds) = shell.run(COMMAND)?;
            ensure!(output.trim() == "ran", "the command printed {output}");
            return Ok(milliseconds);
        }
        let started = Instant::now();
        bare.write(b"\n")?;
        ensure!(bare.receive()? == "ran" && bare.receive()? == "0", "bare bubblewrap failed");
        Ok(milliseconds_since(started))
    };
    let commands = plan.size(50, 3);
    let rounds = interleaved(plan.runs, &[true, false], |is_bare| {
        (0..commands).map(|_| milliseconds(*is_bare)).collect::<Result<_>>().map(median)
    })?;
    table_head(
        &format!("The sandbox, with {mounts} mounts: median of {} interleaved rounds", plan.runs),
        &["In ms", "Bare bwrap", "jangate", "Ratio", "Goal"],
    );
    Ok(ratio_row("A command that only prints", &rounds[0], &rounds[1], Goal::AtMost(1.5)))
}
