"""Terminal text, Markdown and JSON: views of one scorecard."""
