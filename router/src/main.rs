//! The `toolsift` command.

fn main() -> std::process::ExitCode {
    toolsift::cli::main()
}
