//! Internal to Tunesmith: folding, fusion, layouts and the memory plan
