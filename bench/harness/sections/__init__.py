"""One module per section of the page: its `CASES`, and a `measure` that returns its Markdown."""
