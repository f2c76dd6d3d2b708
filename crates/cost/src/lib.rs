//! Internal to Tunesmith: loop features and learned cost models
