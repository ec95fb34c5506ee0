#!/usr/bin/env python3
"""Removes each rule in rules.py in turn, and shows which test notices.

usage: tests/mutations/run.py [--check] [WORD...]

WORDs choose the rules whose names contain one of them. --check only checks that every rule still
matches the source. Exits 1 if a removal goes unnoticed, or one listed as redundant is noticed.

A scratch copy of the source is patched so that an environment variable switches any one rule off.
So it is compiled once, and not once for each rule.
"""

import os
import re
import subprocess
import sys
from collections import defaultdict
from json import loads
from pathlib import Path

sys.dont_write_bytecode = True
from rules import FOLLOWING, RULES, THREADS

ROOT = Path(__file__).resolve().parents[2]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()
SCRATCH = TARGET / "mutations"
HANG_SECONDS = 60
# Some rules for following files matter in one schedule of thousands.
FOLLOWING_SCALE = 50

SWITCH = """
pub(crate) fn is_removed(rule: &str) -> bool {
    static RULE: std::sync::OnceLock<String> = std::sync::OnceLock::new();
    RULE.get_or_init(|| std::env::var("REMOVED_RULE").unwrap_or_default()) == rule
}
"""


def locate(source, code):
    """The span that `code` marks with « and », or else all of it, however it is formatted."""
    tokens = re.findall(r"\w+|\S", code if "«" in code else f"«{code}»")
    special = {"«": "(", "»": ")", ")": r"\s*,?\s*\)"}
    pattern = "".join(special.get(token, r"\s*" + re.escape(token)) for token in tokens)
    # Without a leading wildcard, the search is quick.
    found = list(re.finditer(pattern.replace(r"\s*", "", 1), source))
    return found[0].span(1) if len(found) == 1 else None


def patched_sources():
    insertions, stale = defaultdict(list), []
    for rule in RULES:
        for edit in rule.edits:
            path = ROOT / "src" / edit.file
            span = locate(path.read_text() if path.exists() else "", edit.code)
            if span is None:
                stale.append(f"{rule.name}: src/{edit.file} must have this once: {edit.code}")
                continue
            switch = f'crate::is_removed("{rule.name}")'
            before, after = edit.template.replace("REMOVED", switch).split("$")
            start, end = span
            # Where edits nest, the outer one must open first and close last.
            serial = len(insertions[path])
            insertions[path] += [(start, 1, -end, serial, before), (end, 0, -start, -serial, after)]
    if stale:
        sys.exit("\n".join(stale))
    sources = {}
    for path, texts in insertions.items():
        source = path.read_text()
        for at, *_, text in sorted(texts, reverse=True):
            source = source[:at] + text + source[at:]
        sources[path] = source
    return sources


def make_scratch_copy(sources):
    # With a version of its own, the copy's build cannot be mistaken for the original's.
    manifest = (ROOT / "Cargo.toml").read_text()
    manifest = re.sub(r'(?m)^(version = "[^"]+)', r"\1-mutated", manifest, count=1)
    sources[ROOT / "Cargo.toml"] = re.sub(r"\[\[(bin|bench|example)\]\]\n(.+\n)+", "", manifest)
    sources[ROOT / "src/lib.rs"] = (ROOT / "src/lib.rs").read_text() + SWITCH
    sources[ROOT / "tests/suite/main.rs"] = "#![allow(dead_code)]\nmod simulation;\nmod source_rig;\n"
    files = [*ROOT.glob("src/**/*"), *ROOT.glob("tests/suite/simulation/**/*"), *sources]
    for path in filter(Path.is_file, [*files, ROOT / "Cargo.lock", ROOT / "README.md", ROOT / "tests/suite/source_rig.rs"]):
        content = sources[path].encode() if path in sources else path.read_bytes()
        copy = SCRATCH / path.relative_to(ROOT)
        if not copy.exists() or copy.read_bytes() != content:
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(content)
    for copy in [*SCRATCH.glob("src/**/*.rs"), *SCRATCH.glob("tests/**/*.rs")]:
        if not (ROOT / copy.relative_to(SCRATCH)).exists():
            copy.unlink()


def build(with_shuttle):
    """Returns the test binary. Its dependencies are those of the ordinary builds."""
    if with_shuttle:
        options = ["--lib", "--no-default-features", f"--target-dir={TARGET / 'shuttle'}"]
        env = {**os.environ, "RUSTFLAGS": "--cfg shuttle"}
    else:
        options = ["--test=suite", "--no-default-features", "--features=agent"]
        options.append("--config=profile.dev.package.penstock.opt-level=1")
        env = {**os.environ, "CARGO_TARGET_DIR": str(TARGET)}
    command = ["cargo", "test", "-q", "--no-run", "--message-format=json", *options]
    built = subprocess.run(command, cwd=SCRATCH, env=env, stdout=subprocess.PIPE, text=True)
    messages = [loads(line) for line in built.stdout.splitlines()]
    if built.returncode:
        notes = [line["message"] for line in messages if "message" in line]
        sys.exit("".join(note["rendered"] for note in notes if note["level"] == "error"))
    return next(line["executable"] for line in messages if line.get("executable"))


def first_failure(binary, prefix, removed):
    listed = subprocess.check_output([binary, prefix, "--list", "--format=terse"], text=True)
    tests = [line.removesuffix(": test") for line in listed.splitlines()]
    assert tests, f"no test is named {prefix}"
    env = {**os.environ, "REMOVED_RULE": removed, "RUST_BACKTRACE": "0"}
    timeout = HANG_SECONDS
    if prefix == FOLLOWING:
        env["SIM_SCALE"], timeout = str(FOLLOWING_SCALE), 10 * HANG_SECONDS
    # Scenarios go first, since they are quick and their names say more.
    for test in sorted(tests, key=lambda test: "scenarios" not in test):
        try:
            command = [binary, "--exact", test]
            subprocess.run(command, env=env, capture_output=True, timeout=timeout, check=True)
        except subprocess.CalledProcessError:
            return test
        except subprocess.TimeoutExpired:
            return f"{test} (it hangs)"
    return None


def main(words):
    sources = patched_sources()
    if words == ["--check"]:
        return 0
    make_scratch_copy(sources)
    chosen = [rule for rule in RULES if not words or any(word in rule.name for word in words)]
    binaries, surprises = {}, 0
    for prefix in dict.fromkeys(rule.tests for rule in chosen):
        with_shuttle = prefix == THREADS
        binaries[prefix] = build(with_shuttle)
        print(f"To see a failure: REMOVED_RULE=RULE {binaries[prefix]} TEST", file=sys.stderr)
        if failure := first_failure(binaries[prefix], prefix, ""):
            sys.exit(f"{failure} fails with every rule in place")
    for rule in chosen:
        failure = first_failure(binaries[rule.tests], rule.tests, rule.name)
        if failure:
            outcome = f"`{failure}`"
        else:
            outcome = f"None: {rule.redundant}" if rule.redundant else "NOT NOTICED"
        surprises += bool(failure) == bool(rule.redundant)
        print(f"| {rule.name} | {outcome} |", flush=True)
    return int(surprises > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
