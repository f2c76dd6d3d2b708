//! Internal to Tunesmith: executable memory, buffers and the thread pool
