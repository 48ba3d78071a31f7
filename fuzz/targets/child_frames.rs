//! The classifier's short cuts agree with its general rule, and that with serde_json.

#![no_main]

#[path = "../../gateway/src/frame/mod.rs"]
mod frame;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    frame::oracle::check_child_lines(data.split(|byte| *byte == b'\n'));
});
