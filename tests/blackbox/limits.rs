//! Limits on time, memory, open files and disk space. Most tests here run toolsift under a memory cap.

mod backpressure;
mod message_size;
mod open_files;
mod request_count;
mod schemas;
mod store_contention;
mod store_size;
