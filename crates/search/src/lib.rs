//! Internal to Tunesmith: search strategies and the budget across tasks
