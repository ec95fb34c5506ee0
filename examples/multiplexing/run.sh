#!/bin/sh
# Runs agent.conf on sample.log (made-up orders), afresh each time, in target/multiplexing.
set -eu

example=$(CDPATH='' cd -- "$(dirname -- "$0")" && pwd)
work=$example/../../target/multiplexing

rm -rf "$work"
mkdir -p "$work"
cd "$work"
mkdir -p in out/cz out/us out/us-copy out/other
cp "$example/sample.log" in/

cargo run --manifest-path "$example/../../Cargo.toml" --locked --bin penstock -- \
    agent -f "$example/agent.conf" --state-dir state --until-idle --log-level warn

printf '\nLines written under %s:\n' "$PWD"
wc -l out/*/*
