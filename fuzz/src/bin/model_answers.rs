#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| toolsift::fuzz::model_answers(bytes));
