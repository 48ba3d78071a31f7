//! A frame that the gateway accepts means to it what it means to a child.

#![no_main]

use jangate_lease::frame::oracle;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    oracle::check_client_frame(&String::from_utf8_lossy(data));
});
