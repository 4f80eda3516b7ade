//! The entry point of the `toolsift` binary. The command line is defined in [`commands`].

mod commands;

fn main() -> std::process::ExitCode {
    commands::main()
}
