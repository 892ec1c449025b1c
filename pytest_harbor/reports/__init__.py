"""Shows a scorecard as terminal text, Markdown, JSON or HTML, and exports jobs."""
