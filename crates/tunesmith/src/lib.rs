//! A self-tuning tensor compiler
