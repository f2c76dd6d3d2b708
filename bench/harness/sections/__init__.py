"""One module per section of the performance page. Each `measure` returns its Markdown."""
