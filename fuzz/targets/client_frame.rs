//! A frame that the gateway accepts means to it what it means to a child.

#![no_main]

#[path = "../../gateway/src/frame/mod.rs"]
mod frame;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    frame::oracle::check_client_frame(&String::from_utf8_lossy(data));
});
