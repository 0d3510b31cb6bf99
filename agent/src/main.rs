fn main() -> std::process::ExitCode {
    fleetmark_agent::main()
}
