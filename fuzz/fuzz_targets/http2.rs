#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    weir_ratelimit::internals::fuzz::http2(input);
});
