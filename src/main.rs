fn main() {
    virtgpud::main()
}
