//! Internal to Tunesmith: loops to machine code
