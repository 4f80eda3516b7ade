//! Confining on macOS, with a Seatbelt profile. Paths go in as parameters, so none is read as a rule.

use std::path::Path;

use super::paths::Paths;

/// `(deny default)` does not cover `process-info*`. That and an unfiltered `sysctl-read` each let a program read
/// the environments of the user's other processes. So the first is denied by name, and the second has a list.
const BASE: &str = r#"(version 1)
(deny default)
(deny process-info*)
(allow process-info* (target self))
(allow signal (target same-sandbox))
(allow process-exec process-fork file-read-metadata ipc-posix-sem ipc-posix-shm)
(allow sysctl-read (sysctl-name-prefix "hw.") (sysctl-name-prefix "machdep.cpu.") (sysctl-name-prefix "kern.os")
  (sysctl-name "kern.argmax" "kern.boottime" "kern.hostname" "kern.maxfiles" "kern.maxfilesperproc" "kern.maxproc"
    "kern.ngroups" "kern.secure_kernel" "kern.usrstack64" "kern.version" "sysctl.proc_cputype"
    "sysctl.proc_translated" "vm.loadavg"))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo" "com.apple.trustd.agent"
  "com.apple.system.notification_center" "com.apple.system.logger" "com.apple.logd"))
(allow file-read* (literal "/" "/dev/random" "/dev/urandom" "/dev/zero"))
(allow file-read* file-write* (literal "/dev/null" "/dev/stdin" "/dev/stdout" "/dev/stderr") (subpath "/dev/fd"))
"#;

// A rule that names an operation outranks one with a wildcard, in any order. So an allow rule, which may have
// to let a path inside a hidden folder in, names each operation that the deny rule names.
const READ: &str = "allow file-read* file-read-data file-read-xattr";
const WRITE: &str = "allow file-read* file-read-data file-read-xattr file-write*";
const HIDE: &str = "deny file-read-data file-read-xattr file-write*";

/// The profile's text, and the path that each of its parameters `P0`, `P1`, … stands for.
fn profile(paths: &Paths, proxy_port: u16) -> (String, Vec<&Path>) {
    // `getcwd` needs to read the working folder itself.
    let mut rules: Vec<_> =
        paths.start_folder.iter().map(|folder| (folder.as_path(), READ, "literal")).collect();
    for (paths, rule) in [(&paths.read, READ), (&paths.write, WRITE), (&paths.hidden, HIDE)] {
        rules.extend(paths.iter().map(|path| (path.as_path(), rule, "subpath")));
    }
    // Of the rules for one operation, the last that fits counts. So a longer path comes later.
    rules.sort_by_key(|(path, ..)| path.components().count());
    // Without these, the server could rename a folder around a hidden file, and read that under its new name.
    let around = paths.hidden.iter().flat_map(|path| path.ancestors().skip(1));
    let fixed = around.chain(paths.pinned.iter().map(|path| path.as_path()));
    rules.extend(fixed.map(|path| (path, "deny file-write-unlink", "literal")));
    let lines =
        rules.iter().enumerate().map(|(n, (_, rule, test))| format!("({rule} ({test} (param \"P{n}\")))\n"));
    let lines: String = lines.collect();
    let text = format!("{BASE}(allow network-outbound (remote tcp \"localhost:{proxy_port}\"))\n{lines}");
    (text, rules.into_iter().map(|(path, ..)| path).collect())
}

#[cfg(target_os = "macos")]
pub fn confine(
    mut launch: super::Launch,
    paths: &Paths,
    filter: std::sync::Arc<super::Filter>,
) -> anyhow::Result<(tokio::process::Command, super::Confined)> {
    let listener = std::net::TcpListener::bind(("127.0.0.1", 0))?;
    let port = listener.local_addr()?.port();
    super::proxy::announce(&mut launch.env, port);
    let (text, parameters) = profile(paths, port);
    let parameters =
        parameters.iter().enumerate().flat_map(|(n, path)| ["-D".into(), format!("P{n}={}", path.display())]);
    let own = ["-p".into(), text, "--".into(), launch.program.display().to_string()];
    let args = parameters.chain(own).chain(launch.args).collect();
    let command = super::Launch { program: "/usr/bin/sandbox-exec".into(), args, ..launch }.command();
    let proxy = tokio::spawn(super::proxy::serve(listener, filter));
    Ok((
        command,
        super::Confined { _proxy: tokio_util::task::AbortOnDropHandle::new(proxy), closed: Vec::new() },
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_longer_path_overrules_a_shorter_and_none_is_in_the_text() {
        let (write, hidden) = (vec!["/h/own/cache".into(), "/h".into()], vec!["/h/own".into()]);
        let paths = Paths { write, hidden, read: vec!["/\") (allow default".into()], ..Paths::default() };
        let (text, parameters) = profile(&paths, 9);
        assert_eq!(parameters[1..5], ["/h", "/h/own", "/h/own/cache", "/h"].map(Path::new));
        let verdicts: Vec<_> = text
            .lines()
            .filter(|line| line.contains("(param"))
            .map(|line| line.starts_with("(allow"))
            .collect();
        assert!(
            verdicts == [true, true, false, true, false, false] && !text.contains("allow default"),
            "{text}"
        );
    }

    /// Judges as Seatbelt does: by the last rule that names `operation`, and only then by the last with its wildcard.
    fn allows(paths: &Paths, operation: &str, file: &str) -> bool {
        let (text, parameters) = profile(paths, 9);
        let rules: Vec<_> = text.lines().filter(|line| line.contains("(param")).zip(parameters).collect();
        let verdict = |operation: &str| {
            let fits = |(line, path): &&(&str, &Path)| {
                let has_file = if line.contains("subpath") {
                    Path::new(file).starts_with(path)
                } else {
                    path == &Path::new(file)
                };
                has_file && line.split(' ').any(|word| word == operation)
            };
            rules.iter().rfind(fits).map(|(line, _)| line.starts_with("(allow"))
        };
        let wildcard = if operation.starts_with("file-read") { "file-read*" } else { "file-write*" };
        verdict(operation).or_else(|| verdict(wildcard)).unwrap_or(false)
    }

    #[test]
    fn a_server_can_use_its_own_folder_inside_a_hidden_one() {
        let paths = Paths {
            read: vec!["/h/own/shared".into()],
            write: vec!["/h".into(), "/h/own/data".into()],
            hidden: vec!["/h/own".into(), "/h/.env".into()],
            pinned: ["/h/own/data/link".into()].into(),
            ..Paths::default()
        };
        let operations = ["file-read-data", "file-read-xattr", "file-write-data", "file-write-unlink"];
        let verdicts = |file| operations.map(|operation| allows(&paths, operation, file));
        assert_eq!(verdicts("/h/own/data/a"), [true; 4]);
        assert_eq!(verdicts("/h/own/data/link"), [true, true, true, false]);
        assert_eq!(verdicts("/h/own/shared/a"), [true, true, false, false]);
        assert_eq!(["/h/own/toolsift.db", "/h/.env"].map(verdicts), [[false; 4]; 2]);
    }

    #[test]
    fn a_server_cannot_read_the_environment_of_another_process() {
        let (text, _) = profile(&Paths::default(), 9);
        let about_processes: Vec<_> = text.lines().filter(|line| line.contains("process-info")).collect();
        assert_eq!(about_processes, ["(deny process-info*)", "(allow process-info* (target self))"]);

        let about_sysctls: Vec<_> = text.split("\n(").filter(|rule| rule.contains("sysctl-read")).collect();
        let [rule] = about_sysctls[..] else { panic!("{text}") };
        let names: Vec<_> = rule.split('"').skip(1).step_by(2).collect();
        assert!(rule.starts_with("allow sysctl-read (sysctl-name") && names.contains(&"hw."));
        for closed in ["kern.procargs", "kern.procargs2", "kern.proc.all"] {
            assert!(!names.iter().any(|name| closed.starts_with(name)), "{closed}");
        }
    }
}
