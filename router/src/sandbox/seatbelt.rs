//! Confining on macOS, with a Seatbelt profile. Paths go in as parameters, so none is read as a rule.

use std::path::Path;

use super::paths::Paths;

const BASE: &str = r#"(version 1)
(deny default)
(allow process-exec process-fork sysctl-read file-read-metadata ipc-posix-sem ipc-posix-shm)
(allow signal process-info* (target same-sandbox))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo" "com.apple.trustd.agent"
  "com.apple.system.notification_center" "com.apple.system.logger" "com.apple.logd"))
(allow file-read* (literal "/" "/dev/random" "/dev/urandom" "/dev/zero"))
(allow file-read* file-write* (literal "/dev/null" "/dev/stdin" "/dev/stdout" "/dev/stderr") (subpath "/dev/fd"))
"#;

/// With the path that each of its parameters `P0`, `P1`, … stands for.
fn profile(paths: &Paths, proxy_port: u16) -> (String, Vec<&Path>) {
    let kinds = [
        (&paths.read, "allow file-read*"),
        (&paths.write, "allow file-read* file-write*"),
        (&paths.hidden, "deny file-read-data file-read-xattr file-write*"),
    ];
    let mut rules: Vec<_> = kinds
        .into_iter()
        .flat_map(|(paths, rule)| paths.iter().map(move |path| (path.as_path(), rule, "subpath")))
        .collect();
    // The last rule that fits counts, so a longer path comes later.
    rules.sort_by_key(|(path, ..)| path.components().count());
    // Or the server could rename a folder around a hidden file, and read that under its new name.
    let around = paths.hidden.iter().flat_map(|path| path.ancestors().skip(1));
    rules.extend(around.map(|folder| (folder, "deny file-write-unlink", "literal")));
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
    Ok((command, super::Confined { _proxy: tokio_util::task::AbortOnDropHandle::new(proxy) }))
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
}
