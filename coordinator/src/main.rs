fn main() -> std::process::ExitCode {
    fleetmark_coordinator::main()
}
