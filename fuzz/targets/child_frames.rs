//! The classifier's short cuts agree with its general rule, and that with serde_json.

#![no_main]

use jangate_lease::frame::oracle;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    oracle::check_child_lines(data.split(|byte| *byte == b'\n'));
});
