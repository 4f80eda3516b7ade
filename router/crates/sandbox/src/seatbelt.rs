//! The macOS sandbox, which runs the server under a Seatbelt profile. Paths are passed to the profile as parameters,
//! so that no path can be interpreted as a rule.

use std::path::Path;

use super::paths::Paths;

/// The fixed part of the Seatbelt profile.
///
/// A program could read the environment variables of the user's other processes through `process-info*`, which
/// `(deny default)` does not cover, or through an unfiltered `sysctl-read`. So the profile denies `process-info*`
/// explicitly, and allows `sysctl-read` only for a list of names.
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

// In Seatbelt, a rule that names an operation overrides a rule with a wildcard, whatever their order. An allow rule
// may have to expose a path inside a hidden folder, so it names every operation that the deny rule names.
const READ: &str = "allow file-read* file-read-data file-read-xattr";
const WRITE: &str = "allow file-read* file-read-data file-read-xattr file-write*";
const HIDE: &str = "deny file-read-data file-read-xattr file-write*";

/// Returns the text of the Seatbelt profile, and the path to pass for each of its parameters `P0`, `P1`, ….
fn profile(paths: &Paths, proxy_port: u16) -> (String, Vec<&Path>) {
    // `getcwd` needs permission to read the working folder itself, though not the files in the folder.
    let mut rules = Vec::from_iter(paths.start_folder.as_deref().map(|folder| (folder, READ, "literal")));
    for (paths, rule) in [(&paths.read, READ), (&paths.write, WRITE), (&paths.hidden, HIDE)] {
        rules.extend(paths.iter().map(|path| (path.as_path(), rule, "subpath")));
    }
    // Among the rules for one operation, the last matching rule wins, so longer paths must come later.
    rules.sort_by_key(|(path, ..)| path.components().count());
    // If the server could rename a parent folder of a hidden file, the server could read the file under its new path.
    let parents = paths.hidden.iter().flat_map(|path| path.ancestors().skip(1));
    let fixed = parents.chain(paths.pinned.iter().map(|path| path.as_path()));
    rules.extend(fixed.map(|path| (path, "deny file-write-unlink", "literal")));
    let mut text = format!("{BASE}(allow network-outbound (remote tcp \"localhost:{proxy_port}\"))\n");
    for (n, (_, rule, test)) in rules.iter().enumerate() {
        text += &format!("({rule} ({test} (param \"P{n}\")))\n");
    }
    (text, rules.into_iter().map(|(path, ..)| path).collect())
}

/// Starts the sandbox's proxy, and returns the `sandbox-exec` command that runs `launch` with access to `paths`.
#[cfg(target_os = "macos")]
pub fn confine(
    mut launch: super::LaunchSpec,
    paths: &Paths,
    filter: std::sync::Arc<super::NetworkFilter>,
) -> anyhow::Result<(tokio::process::Command, super::SandboxHandle)> {
    let listener = std::net::TcpListener::bind(("127.0.0.1", 0))?;
    let port = listener.local_addr()?.port();
    super::proxy::set_variables(&mut launch.env, port);
    let (text, parameters) = profile(paths, port);
    let parameters =
        parameters.iter().enumerate().flat_map(|(n, path)| ["-D".into(), format!("P{n}={}", path.display())]);
    let own = ["-p".into(), text, "--".into(), launch.program.display().to_string()];
    let args = parameters.chain(own).chain(launch.args).collect();
    let command = super::LaunchSpec { program: "/usr/bin/sandbox-exec".into(), args, ..launch }.command();
    let proxy = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(super::proxy::serve(listener, filter)));
    Ok((command, super::SandboxHandle { _proxy: proxy, hidden_in_writable: Vec::new() }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path_rules(profile: &str) -> impl Iterator<Item = &str> {
        profile.lines().filter(|line| line.contains("(param"))
    }

    #[test]
    fn rules_are_ordered_by_path_length_and_contain_no_path() {
        let write = vec!["/h/own/cache".into(), "/h".into()];
        let hidden = vec!["/h/own".into()];
        let paths = Paths { write, hidden, read: vec!["/\") (allow default".into()], ..Paths::default() };
        let (text, parameters) = profile(&paths, 9);
        assert_eq!(parameters[1..5], ["/h", "/h/own", "/h/own/cache", "/h"].map(Path::new));
        let verdicts: Vec<_> = path_rules(&text).map(|line| line.starts_with("(allow")).collect();
        assert_eq!(verdicts, [true, true, false, true, false, false], "{text}");
        assert!(!text.contains("allow default"), "{text}");
    }

    /// Returns true if Seatbelt would allow `operation` on `file`. The last matching rule that names the operation
    /// decides; if there is none, the last matching rule with a wildcard decides.
    fn allows(paths: &Paths, operation: &str, file: &str) -> bool {
        let (text, parameters) = profile(paths, 9);
        let mut rules: Vec<_> = path_rules(&text).zip(parameters).collect();
        let file = Path::new(file);
        rules.retain(|(line, path)| file == *path || (line.contains("subpath") && file.starts_with(path)));
        let verdict = |operation: &str| {
            let last = rules.iter().rfind(|(line, _)| line.split(' ').any(|word| word == operation));
            last.map(|(line, _)| line.starts_with("(allow"))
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
