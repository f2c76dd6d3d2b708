//! Internal to Tunesmith: schedule primitives, search spaces and lowering
