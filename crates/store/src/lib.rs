//! Internal to Tunesmith: the tuning database
