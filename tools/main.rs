//! The `penstock` command line.

fn main() {}
