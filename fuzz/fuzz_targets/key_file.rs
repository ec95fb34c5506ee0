//! Key files of any content.

#![no_main]

use libfuzzer_sys::fuzz_target;
use penstock::channel::Key;

fuzz_target!(|content: &[u8]| {
    let _ = Key::from_file_content("fuzz", content);
});
