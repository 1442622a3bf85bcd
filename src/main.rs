fn main() -> std::process::ExitCode {
    evalctl::main()
}
